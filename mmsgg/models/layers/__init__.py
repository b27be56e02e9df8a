"""Layers that several models share."""

from mmsgg.models.layers.fused import fuse

__all__ = ["fuse"]
