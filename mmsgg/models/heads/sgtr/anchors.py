"""SGTR+'s anchors: the indicators' first boxes [B, 2, Q, 4]."""

import torch
from torch import Tensor, nn

from mmsgg.models.layers.temperature import CosineSoftmax
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS


@MODELS.register_module()
class EntityAnchors(nn.Module):
    """Mixes the entities' boxes by their likeness to the indicator (Eq. 14 to 17).

    Args:
        temperature: the arguments of `CosineSoftmax`.
    """

    def __init__(
        self, embed_dims: int, num_classes: int, num_queries: int, temperature: dict | None = None
    ) -> None:
        super().__init__()
        self.key = nn.Linear(4 + embed_dims + num_classes, embed_dims)
        self.softmax = CosineSoftmax(**temperature or {})

    def forward(self, indicators: Tensor, entities: Queries) -> Tensor:
        """For the indicators' states [B, 2, Q, D]. No gradient reaches the entities' outputs."""
        boxes = entities.boxes.detach()
        keys = self.key(torch.cat([boxes, entities.features, entities.probabilities.detach()], -1))
        return self.softmax(indicators, keys).exp() @ boxes[:, None]


@MODELS.register_module()
class LearntAnchors(nn.Module):
    """The same boxes for every image."""

    def __init__(self, embed_dims: int, num_classes: int, num_queries: int) -> None:
        super().__init__()
        centres = torch.empty(2, num_queries, 2).uniform_(0.1, 0.9)
        self.logits = nn.Parameter(torch.cat([centres, torch.full_like(centres, 0.3)], -1).logit())

    def forward(self, indicators: Tensor, entities: Queries) -> Tensor:
        return self.logits.sigmoid().expand(indicators.shape[0], -1, -1, -1)
