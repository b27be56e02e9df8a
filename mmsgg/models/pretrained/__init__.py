"""Sources of starting weights, for `model.pretrained`. Each has `load_into(model)`."""

from mmsgg.models.pretrained.detr import HubDETR
from mmsgg.models.pretrained.hub import HubBackbone
from mmsgg.models.pretrained.mask2former import MMDetMask2Former
from mmsgg.models.pretrained.owl_vit import HubOwlViT
from mmsgg.models.pretrained.stage import EarlierStage

__all__ = ["EarlierStage", "HubBackbone", "HubDETR", "HubOwlViT", "MMDetMask2Former"]
