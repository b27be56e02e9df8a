"""RoIAlign as a pair of small matrices for each box.

Bilinear sampling is linear and separable, so the S x S cells of a box on an h x w map are
`rows @ map @ columns.T`. That needs no compiled op, exports to ONNX, and has a transpose.
"""

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from mmsgg.models.structures import ImageFeatures

SAMPLES = 2  # Along each side of a cell.


def roi_matrices(boxes: Tensor, image: ImageFeatures, size: int) -> tuple[Tensor, Tensor]:
    """`rows` [B, Q, S, h] and `columns` [B, Q, S, w] for normalised centre-size `boxes` [B, Q, 4].

    Boxes are fractions of the unpadded picture, and no sample falls on the padding.
    """
    if image.padding is None:
        filled = torch.ones_like(image.tokens[..., 0], dtype=torch.bool)
    else:
        filled = ~image.padding
    filled = filled.unflatten(1, image.grid)
    left, top, right, bottom = bbox_cxcywh_to_xyxy(boxes).unbind(-1)
    return _axis(top, bottom, filled[:, :, 0], size), _axis(left, right, filled[:, 0], size)


def _axis(start: Tensor, end: Tensor, filled: Tensor, size: int) -> Tensor:
    """[B, Q, S, n] along one axis, of whose n tokens `filled` [B, n] lie on the picture."""
    extent = filled.sum(1)[:, None, None]
    steps = (torch.arange(size * SAMPLES, device=start.device) + 0.5) / (size * SAMPLES)
    points = (start[..., None] + (end - start)[..., None] * steps) * extent - 0.5
    points = torch.minimum(points.clamp(min=0), extent - 1)
    tokens = torch.arange(filled.shape[1], device=start.device)
    weights = (1 - (points[..., None] - tokens).abs()).clamp(min=0)
    return weights.unflatten(2, (size, SAMPLES)).mean(3)
