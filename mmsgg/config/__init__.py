"""Configs: finding and reading them, overrides, and differences."""
