"""Pointing a config at a data set."""

from mmsgg.engine.runs import use_data

__all__ = ["use_data"]
