"""Adapters: what the model needs from each family of detectors."""

from mmsgg.models.adapters.base import Adapter, TrainingAdapter

__all__ = ["Adapter", "TrainingAdapter"]
