"""Detectors that MMDetection lacks, built on those it has."""

from mmsgg.models.detectors.dn_detr import DNDETR, Denoising

__all__ = ["DNDETR", "Denoising"]
