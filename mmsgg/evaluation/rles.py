"""Mask overlap on run lengths, so that no mask is ever turned into pixels."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from mmsgg.errors import InputError
from mmsgg.graph import Entity, Rle, SceneGraph
from mmsgg.masks import to_coco


def mask_size(truth: SceneGraph) -> tuple[int, int] | None:
    """The (height, width) that an image's masks must have, if its ground truth tells."""
    if truth.height and truth.width:
        return truth.height, truth.width
    return next((e.mask.size for e in truth.entities if isinstance(e.mask, Rle)), None)


def checked_rles(entities: Sequence[Entity], size: tuple[int, int] | None, place: str) -> list:
    """The entities' masks in pycocotools' form.

    pycocotools trusts its input: it never returns from runs that do not add up to the size.
    """
    rles = []
    for i, entity in enumerate(entities):
        if cause := _fault(entity.mask, size):
            raise InputError(f"{place}[{i}] {cause}")
        assert entity.mask is not None
        rles.append(to_coco(entity.mask, *size or (0, 0)))
    for i, (rle, runs) in enumerate(zip(rles, _runs(rles), strict=True)):
        height, width = rle["size"]
        if runs is None or runs.min() < 0 or runs.sum() != height * width:
            raise InputError(f"{place}[{i}] has mask counts that do not fill {height}x{width}")
    return rles


def _fault(mask: Rle | list[list[float]] | None, size: tuple[int, int] | None) -> str | None:
    if mask is None:
        return "has no mask, and this protocol compares masks; vg compares boxes"
    if isinstance(mask, Rle):
        if size and tuple(mask.size) != tuple(size):
            return f"has a mask of size {list(mask.size)}, but [height, width] is {list(size)}"
        if isinstance(mask.counts, list) and not all(0 <= n < 2**32 for n in mask.counts):
            return "has a mask with a count that is negative or too large"
        return None
    if size is None:
        return "has a polygon mask, which needs the image's width and height"
    if not mask or any(len(polygon) < 6 or len(polygon) % 2 for polygon in mask):
        return "has a polygon mask that is not lists of at least three x, y points"
    if not all(abs(x) <= 10 * max(size) for polygon in mask for x in polygon):
        return "has a polygon mask with a point far outside the image"
    return None


def _runs(rles: list) -> list[np.ndarray | None]:
    """The run lengths of compressed masks, or None for text that is not COCO's code.

    A number is five bits per character, low bits first, with a sixth bit for "more follows".
    From the fourth run on, it is the difference from the run two before.
    """
    texts = [c.encode() if isinstance(c := rle["counts"], str) else c for rle in rles]
    # The added 0 after each text keeps a damaged one from running on into the next.
    chars = np.frombuffer(b"0".join([*texts, b""]), np.uint8) - np.uint8(48)
    ends = np.flatnonzero(chars & 32 == 0)
    values = ((chars[ends] << 3).view(np.int8) >> 3).astype(np.int64)
    longer = np.flatnonzero(chars[ends - 1] & 32)
    for back in range(1, 7):
        values[longer] = values[longer] << 5 | chars[ends[longer] - back] & 31
        longer = longer[chars.take(ends[longer] - back - 1, mode="wrap") & 32 > 0]
    stops = np.cumsum([len(text) + 1 for text in texts], dtype=np.intp) - 1
    damaged = {*stops.searchsorted(np.append(np.flatnonzero(chars > 63), ends[longer])).tolist()}
    result: list[np.ndarray | None] = []
    start = 0
    for i, stop in enumerate(ends.searchsorted(stops).tolist()):
        runs, start = values[start:stop], stop + 1
        for every_other in (runs[1::2], runs[2::2]):
            np.add.accumulate(every_other, out=every_other)
        whole = len(runs) and i not in damaged and not (texts[i][-1] - 48) & 32
        result.append(runs if whole else None)
    return result


def mask_area(rles: list) -> np.ndarray:
    """[N] pixels."""
    return np.array([coco.area(rle) for rle in rles], float)


def mask_iou(a: list, b: list) -> np.ndarray:
    """[A, B]."""
    return coco.iou(a, b, [False] * len(b)) if a and b else np.zeros((len(a), len(b)))


def shared_pixels(a: list, b: list, area_a: np.ndarray, area_b: np.ndarray) -> np.ndarray:
    """[A, B], recovered from the IoU, which pycocotools computes for all pairs in one call."""
    iou = mask_iou(a, b)
    return np.rint(iou * (area_a[:, None] + area_b) / (1 + iou))


def union(rles: list) -> dict:
    return coco.merge(rles)
