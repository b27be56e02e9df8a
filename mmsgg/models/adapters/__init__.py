"""Adapters: what the model needs from each family of MMDetection detectors."""

from mmsgg.models.adapters.base import Adapter
from mmsgg.models.adapters.detr import DETRAdapter, DNDETRAdapter

__all__ = ["Adapter", "DETRAdapter", "DNDETRAdapter"]
