"""Conversions between a record's mask and pixels."""

import numpy as np
from pycocotools import mask as coco

from mmsgg.graph import Rle


def encode(pixels: np.ndarray) -> Rle:
    """The RLE of a boolean [H, W] array."""
    rle = coco.encode(np.asfortranarray(pixels, dtype=np.uint8))
    return Rle(size=(pixels.shape[0], pixels.shape[1]), counts=rle["counts"].decode())


def to_coco(mask: Rle | list[list[float]], height: int, width: int) -> dict:
    """The compressed form that pycocotools computes on. Only polygons use the given size."""
    if not isinstance(mask, Rle):
        return coco.merge(coco.frPyObjects(mask, height, width))
    rle = {"size": list(mask.size), "counts": mask.counts}
    return rle if isinstance(mask.counts, str) else coco.frPyObjects(rle, *mask.size)


def decode(mask: Rle | list[list[float]], height: int, width: int) -> np.ndarray:
    """The boolean [H, W] pixels of a mask."""
    return coco.decode(to_coco(mask, height, width)).view(bool)
