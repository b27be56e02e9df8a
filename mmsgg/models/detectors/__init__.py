"""Detectors that MMDetection lacks."""

from mmsgg.models.detectors.dn_detr import DNDETR, Denoising
from mmsgg.models.detectors.owl_vit import OwlViT

__all__ = ["DNDETR", "Denoising", "OwlViT"]
