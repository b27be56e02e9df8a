"""Training a config."""

from mmsgg.engine.training import train

__all__ = ["train"]
