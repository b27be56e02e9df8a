"""Sources of starting weights, for `model.pretrained`. Each has `load_into(model)`."""

from mmsgg.models.pretrained.detr import HubDETR
from mmsgg.models.pretrained.hub import HubBackbone

__all__ = ["HubBackbone", "HubDETR"]
