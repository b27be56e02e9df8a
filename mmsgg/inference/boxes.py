"""Box geometry on arrays."""

import numpy as np

# In matching given boxes to queries, the weight of a class's score against 1 for the IoU.
SCORE_COST = 0.5


def corners(extents: np.ndarray) -> np.ndarray:
    """x1, y1, x2, y2 of centre-size boxes [N, 4]."""
    return np.c_[extents[:, :2] - extents[:, 2:] / 2, extents[:, :2] + extents[:, 2:] / 2]


def box_overlaps(boxes: np.ndarray, of_first: bool = False) -> np.ndarray:
    """[N, N] the IoU between corners [N, 4], or the share of each row's box in each column's."""
    x1, y1, x2, y2 = boxes.T
    width = np.minimum.outer(x2, x2) - np.maximum.outer(x1, x1)
    shared = width.clip(min=0) * (np.minimum.outer(y2, y2) - np.maximum.outer(y1, y1)).clip(min=0)
    areas = shared.diagonal()[:, None]
    return shared / (areas if of_first else areas + areas.T - shared).clip(min=1e-12)


def generalised_overlaps(boxes: np.ndarray) -> np.ndarray:
    """The generalised IoU [N, N] between corners [N, 4]."""
    iou, areas = box_overlaps(boxes), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    hull = np.maximum(boxes[:, None, 2:], boxes[:, 2:]) - np.minimum(
        boxes[:, None, :2], boxes[:, :2]
    )
    return iou - 1 + (areas[:, None] + areas) / (1 + iou) / hull.prod(2).clip(min=1e-12)
