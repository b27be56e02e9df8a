"""Choosing which relations a graph shows."""

from mmsgg.inference.selection import Selection

__all__ = ["Selection"]
