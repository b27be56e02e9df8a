"""Inputs to a dense pair head besides the two queries. The paper uses none."""

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS

MIN_SIDE = 0.01  # Of the picture; keeps ratios finite for collapsed boxes.
GEOMETRY_DIMS = 12


@MODELS.register_module()
class BoxGeometry(nn.Module):
    """Where the object lies from the subject: offset, size ratio, gaps and overlap."""

    def __init__(self, hidden_dims: int, num_classes: int) -> None:
        super().__init__()
        self.projection = nn.Linear(GEOMETRY_DIMS, hidden_dims, bias=False)

    def forward(self, queries: Queries) -> Tensor:
        """[B, N, N, hidden_dims]. Boxes are detached, so that relations cannot bend them."""
        boxes = queries.boxes.detach()
        return self.projection(pair_geometry(boxes[:, :, None], boxes[:, None]))


def pair_geometry(subjects: Tensor, objects: Tensor) -> Tensor:
    """[..., 12] for centre-size boxes [..., 4] that broadcast against each other."""
    corners_s, corners_o = bbox_cxcywh_to_xyxy(subjects), bbox_cxcywh_to_xyxy(objects)
    size_s, size_o = (each[..., 2:].clamp(min=MIN_SIDE) for each in (subjects, objects))
    shared = torch.minimum(corners_s[..., 2:], corners_o[..., 2:])
    shared = shared - torch.maximum(corners_s[..., :2], corners_o[..., :2])
    offset = (objects[..., :2] - subjects[..., :2]) / ((size_s + size_o) / 2)
    features = [
        offset.asinh(),
        offset.abs().asinh(),
        (size_o / size_s).log(),
        (shared / size_s).asinh(),  # Negative across a gap.
        shared.clamp(min=0) / size_s,
        shared.clamp(min=0) / size_o,
    ]
    return torch.cat(features, -1)
