"""Conversions between a record's mask and pixels."""

from functools import lru_cache

import numpy as np
from pycocotools import mask as coco

from mmsgg.graph import Rle, SceneGraph
from mmsgg.graph.limits import MAX_COORDINATE, MAX_OUTLINE, MAX_PIXELS, MAX_POLYGONS, MAX_RLE_LENGTH

_LONGEST_CACHED = 20_000
# Of 5 bits each, in one run. pycocotools reads a run into 32 bits.
_MAX_GROUPS = 6


def encode(pixels: np.ndarray) -> Rle:
    """The RLE of a boolean [H, W] array."""
    rle = coco.encode(np.asfortranarray(pixels, dtype=np.uint8))
    return Rle(size=(pixels.shape[0], pixels.shape[1]), counts=rle["counts"].decode())


def to_coco(mask: Rle | list[list[float]], height: int, width: int) -> dict:
    """The compressed form that pycocotools computes on. Only polygons use the given size."""
    if not isinstance(mask, Rle):
        return coco.merge(coco.frPyObjects(mask, height, width))
    rle, runs = {"size": list(mask.size), "counts": mask.counts}, _runs(mask)
    if np.count_nonzero(runs[1:]) < len(runs) - 1:
        # pycocotools may stop at an empty run, and would then give too low an IoU.
        ends, times = np.unique(runs.cumsum()[:-1], return_counts=True)
        edges = ends[(times % 2 == 1) & (ends < runs.sum())]
        rle["counts"] = np.diff(edges, prepend=0, append=runs.sum()).tolist()
    return rle if isinstance(rle["counts"], str) else coco.frPyObjects(rle, *mask.size)


def decode(mask: Rle | list[list[float]], height: int, width: int) -> np.ndarray:
    """The boolean [H, W] pixels of a mask."""
    return coco.decode(to_coco(mask, height, width)).view(bool)


def _runs(mask: Rle) -> np.ndarray:
    if not isinstance(mask.counts, str):
        return np.array(mask.counts)
    return (_cached_runs if len(mask.counts) <= _LONGEST_CACHED else _run_lengths)(mask.counts)


def _run_lengths(counts: str) -> np.ndarray:
    """The runs of a compressed RLE: signed numbers in 5-bit groups, and from the fourth on,
    differences from the run before last."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0) + 1
    sizes = np.diff(ends, prepend=0)
    if not len(ends) or ends[-1] != len(codes) or (codes >> 6).any() or sizes.max() > _MAX_GROUPS:
        return np.array([-1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(ends - sizes, sizes))
    runs = np.add.reduceat((codes & 31) << shifts, ends - sizes)
    runs -= (codes[ends - 1] >> 4 & 1) << 5 * sizes
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


# A mask is checked, and soon after converted.
_cached_runs = lru_cache(maxsize=256)(_run_lengths)


def mask_size(truth: SceneGraph) -> tuple[int, int] | None:
    """The (height, width) that an image's masks must have, if its ground truth tells."""
    if truth.height and truth.width:
        return truth.height, truth.width
    return next((e.mask.size for e in truth.entities if isinstance(e.mask, Rle)), None)


def fault(mask: Rle | list[list[float]], height: int | None, width: int | None) -> str | None:
    """Why a mask cannot be used, if it cannot. pycocotools checks none of this, and may hang."""
    rows, columns = mask.size if isinstance(mask, Rle) else (height or 0, width or 0)
    if (height or rows, width or columns) != (rows, columns):
        return f"the mask's size is {[rows, columns]}, but [height, width] is {[height, width]}"
    if rows * columns > MAX_PIXELS:
        return f"the mask has more than the limit of {MAX_PIXELS:,} pixels"
    return _rle_fault(mask) if isinstance(mask, Rle) else _polygon_fault(mask)


def _rle_fault(mask: Rle) -> str | None:
    if len(mask.counts) > MAX_RLE_LENGTH:
        return f"the mask's counts are longer than the limit of {MAX_RLE_LENGTH:,}"
    runs, pixels = _runs(mask), mask.size[0] * mask.size[1]
    # Vast runs could overflow, and so add up to anything.
    if min(mask.size) < 1 or runs.sum() != pixels or runs.min() < 0 or runs.max() > pixels:
        return f"the mask's counts do not add up to its size {list(mask.size)}"
    return None


def _polygon_fault(polygons: list[list[float]]) -> str | None:
    if not polygons or any(len(polygon) < 6 or len(polygon) % 2 for polygon in polygons):
        return "a mask needs polygons of at least three x, y points each"
    if len(polygons) > MAX_POLYGONS:
        return f"the mask has more than the limit of {MAX_POLYGONS:,} polygons"
    outlines = [np.reshape(polygon + polygon[:2], (-1, 2)) for polygon in polygons]
    if not all((np.abs(points) < MAX_COORDINATE).all() for points in outlines):
        return f"a polygon's point is not a number below {MAX_COORDINATE:,}"
    if sum(np.hypot(*np.diff(points, axis=0).T).sum() for points in outlines) > MAX_OUTLINE:
        return f"the mask's outline is longer than the limit of {MAX_OUTLINE:,} pixels"
    return None
