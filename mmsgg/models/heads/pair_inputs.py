"""Inputs to a dense pair head besides the two queries. The paper uses none."""

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS

MIN_SIDE = 0.01  # Of the picture; keeps ratios finite for collapsed boxes.


@MODELS.register_module()
class BoxGeometry(nn.Module):
    """Where the object lies from the subject: offset, size ratio, gaps and overlap."""

    def __init__(self, hidden_dims: int, num_classes: int) -> None:
        super().__init__()
        self.projection = nn.Linear(12, hidden_dims, bias=False)

    def forward(self, queries: Queries) -> Tensor:
        """[B, N, N, hidden_dims]. Boxes are detached, so that relations cannot bend them."""
        boxes = queries.boxes.detach()
        corners = bbox_cxcywh_to_xyxy(boxes)
        centre_s, centre_o = _roles(boxes[..., :2])
        size_s, size_o = _roles(boxes[..., 2:].clamp(min=MIN_SIDE))
        shared = torch.minimum(*_roles(corners[..., 2:])) - torch.maximum(*_roles(corners[..., :2]))
        offset = (centre_o - centre_s) / ((size_s + size_o) / 2)
        features = [
            offset.asinh(),
            offset.abs().asinh(),
            (size_o / size_s).log(),
            (shared / size_s).asinh(),  # Negative across a gap.
            shared.clamp(min=0) / size_s,
            shared.clamp(min=0) / size_o,
        ]
        return self.projection(torch.cat(features, -1))


def _roles(values: Tensor) -> tuple[Tensor, Tensor]:
    """[B, N, X] as subjects [B, N, 1, X] and as objects [B, 1, N, X]."""
    return values[:, :, None], values[:, None]
