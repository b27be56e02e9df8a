"""A decoder's attention weights as maps over the image."""

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from mmsgg.inference.panoptic import unpadded_grid

BOX_GRID = 64


def on_image(weights: Tensor, boxes: Tensor, sample: DetDataSample) -> Tensor:
    """Crops weights [Q, h, w] to the image, or paints weights [Q, N] on the `boxes` [N, 4]."""
    if weights.dim() == 3:
        shapes = weights.shape[1:], sample.img_shape[:2], sample.batch_input_shape
        height, width = unpadded_grid(*shapes)
        return weights[:, :height, :width]
    corners = bbox_cxcywh_to_xyxy(boxes)[..., None] * BOX_GRID
    cells = torch.arange(BOX_GRID, device=boxes.device)
    columns, rows = ((cells + 1 > corners[:, :2]) & (cells < corners[:, 2:])).float().unbind(1)
    return (weights @ (rows[:, :, None] * columns[:, None]).flatten(1)).unflatten(1, (BOX_GRID, -1))
