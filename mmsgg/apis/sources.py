"""Listing the images to predict on."""

from mmsgg.inference.inputs import find_pictures

__all__ = ["find_pictures"]
