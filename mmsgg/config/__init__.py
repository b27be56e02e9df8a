"""Configs: finding and reading them, overrides, and differences."""

import mmsgg.registry  # noqa: F401
