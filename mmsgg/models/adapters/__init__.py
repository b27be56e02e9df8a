"""Adapters: what the model needs from each family of detectors."""

from mmsgg.models.adapters.base import Adapter
from mmsgg.models.adapters.detr import DETRAdapter, DNDETRAdapter
from mmsgg.models.adapters.dino import DINOAdapter
from mmsgg.models.adapters.mask2former import Mask2FormerAdapter
from mmsgg.models.adapters.owl_vit import OwlViTAdapter

__all__ = [
    "Adapter",
    "DETRAdapter",
    "DINOAdapter",
    "DNDETRAdapter",
    "Mask2FormerAdapter",
    "OwlViTAdapter",
]
