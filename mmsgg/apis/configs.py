"""Reading a config."""

from mmsgg.config.loading import load_config

__all__ = ["load_config"]
