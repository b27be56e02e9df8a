"""Overlap of boxes and of masks.

A box includes its last row and column, as in the reference evaluators. Masks are compared as run
lengths, and never turned into pixels.
"""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from mmsgg.errors import InputError
from mmsgg.graph import Entity, Rle, SceneGraph
from mmsgg.masks import fault, mask_size, to_coco


def box_area(boxes: np.ndarray) -> np.ndarray:
    """The areas [...] of boxes [..., 4]."""
    return (boxes[..., 2] - boxes[..., 0] + 1) * (boxes[..., 3] - boxes[..., 1] + 1)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of boxes [..., 4] whose leading dimensions broadcast."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0]) + 1
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1]) + 1
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    return shared / (box_area(a) + box_area(b) - shared)


def enclosing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The [N, 4] boxes around each of N pairs of boxes."""
    return np.hstack([np.minimum(a[:, :2], b[:, :2]), np.maximum(a[:, 2:], b[:, 2:])])


def true_rles(truth: SceneGraph) -> list:
    """The true masks in pycocotools' form. Readers have checked their contents."""
    return _rles(truth.entities, mask_size(truth), "the ground truth's entities")


def predicted_rles(entities: Sequence[Entity], truth: SceneGraph, place: str = "entities") -> list:
    """Predicted masks in pycocotools' form, checked against the image's size."""
    return _rles(entities, mask_size(truth), place, check=True)


def _rles(
    entities: Sequence[Entity], size: tuple[int, int] | None, place: str, check: bool = False
) -> list:
    rles = []
    for i, entity in enumerate(entities):
        if entity.mask is None:
            raise InputError(f"{place}[{i}] has no mask; psg, psg-strict and PQ compare masks")
        if check and (cause := fault(entity.mask, *size or (None, None))):
            raise InputError(f"{place}[{i}]: {cause}")
        if size is None and not isinstance(entity.mask, Rle):
            raise InputError(f"{place}[{i}]: polygons need the ground truth's width and height")
        rles.append(to_coco(entity.mask, *size or (0, 0)))
    return rles


def mask_area(rles: list) -> np.ndarray:
    """The number of pixels [N] in each mask."""
    return np.array([coco.area(rle) for rle in rles], float)


def mask_iou(a: list, b: list, wanted: np.ndarray | None = None) -> np.ndarray:
    """The IoU [A, B]. With bool `wanted` [A, B], only those are computed and the rest are 0."""
    if wanted is None:
        return coco.iou(a, b, [False] * len(b)) if a and b else np.zeros((len(a), len(b)))
    iou = np.zeros(wanted.shape)
    for row in np.flatnonzero(wanted.any(axis=1)).tolist():
        columns = wanted[row].nonzero()[0].tolist()
        iou[row, columns] = mask_iou([a[row]], [b[column] for column in columns])
    return iou


def iou_bound(rles: list) -> np.ndarray:
    """Upper bounds [N, N] on the IoU, from the masks' areas and boxes alone."""
    area, boxes = mask_area(rles), coco.toBbox(rles) if rles else np.zeros((0, 4))
    starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    sides = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    shared = np.minimum(sides.clip(0).prod(axis=2), np.minimum.outer(area, area))
    return shared / np.maximum(np.add.outer(area, area) - shared, 1)


def shared_pixels(iou: np.ndarray, area_a: np.ndarray, area_b: np.ndarray) -> np.ndarray:
    """Intersections [A, B], from the IoU, which is all that pycocotools gives for many pairs."""
    return np.rint(iou * (area_a[:, None] + area_b) / (1 + iou))


def union(rles: list) -> dict:
    return coco.merge(rles)
