"""Box overlap as the reference evaluators count it: a box includes its last row and column."""

import numpy as np


def box_area(boxes: np.ndarray) -> np.ndarray:
    """[..., 4] -> [...]."""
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
