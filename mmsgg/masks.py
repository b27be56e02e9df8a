"""Conversions between a record's mask and pixels."""

from functools import lru_cache

import numpy as np
from pycocotools import mask as coco

from mmsgg.graph import Rle, SceneGraph

# No picture is this wide, and a polygon takes memory in proportion to its outline.
MAX_COORDINATE = 1_000_000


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
    return _run_lengths(mask.counts) if isinstance(mask.counts, str) else np.array(mask.counts)


@lru_cache(maxsize=256)  # A mask is checked, and soon after converted.
def _run_lengths(counts: str) -> np.ndarray:
    """The runs of a compressed RLE: signed numbers in 5-bit groups, and from the fourth on,
    differences from the run before last."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0) + 1
    if not len(ends) or ends[-1] != len(codes) or (codes >> 6).any():
        return np.array([-1])
    sizes = np.diff(ends, prepend=0)
    shifts = 5 * (np.arange(len(codes)) - np.repeat(ends - sizes, sizes))
    runs = np.add.reduceat((codes & 31) << shifts, ends - sizes)
    runs -= (codes[ends - 1] >> 4 & 1) << 5 * sizes
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def mask_size(truth: SceneGraph) -> tuple[int, int] | None:
    """The (height, width) that an image's masks must have, if its ground truth tells."""
    if truth.height and truth.width:
        return truth.height, truth.width
    return next((e.mask.size for e in truth.entities if isinstance(e.mask, Rle)), None)


def fault(mask: Rle | list[list[float]], height: int | None, width: int | None) -> str | None:
    """Why a mask cannot be used, if it cannot. pycocotools checks none of this, and may hang."""
    if not isinstance(mask, Rle):
        if not mask or any(len(polygon) < 6 or len(polygon) % 2 for polygon in mask):
            return "a mask needs polygons of at least three x, y points each"
        inside = all(abs(value) < MAX_COORDINATE for polygon in mask for value in polygon)
        return None if inside else f"a polygon's point is not a number below {MAX_COORDINATE:,}"
    rows, columns = mask.size
    if (height or rows, width or columns) != mask.size:
        return f"the mask's size is {list(mask.size)}, but [height, width] is {[height, width]}"
    runs = _runs(mask)
    if min(mask.size) < 1 or runs.sum() != rows * columns or runs.min() < 0:
        return f"the mask's counts do not add up to its size {list(mask.size)}"
    return None
