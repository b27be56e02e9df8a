"""Adapters: what the model needs from each family of MMDetection detectors."""

from mmsgg.models.adapters.base import Adapter
from mmsgg.models.adapters.detr import DETRAdapter, DNDETRAdapter
from mmsgg.models.adapters.dino import DINOAdapter
from mmsgg.models.adapters.mask2former import Mask2FormerAdapter

__all__ = ["Adapter", "DETRAdapter", "DINOAdapter", "DNDETRAdapter", "Mask2FormerAdapter"]
