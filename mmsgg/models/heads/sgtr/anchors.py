"""SGTR+'s anchors: the indicators' first boxes.

Each maps the first states [B, 3, Q, D] and the entities to boxes [B, 2, Q, 4] and those states.
"""

import torch
from torch import Tensor, nn

from mmsgg.errors import InputError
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

    def forward(self, states: Tensor, entities: Queries) -> tuple[Tensor, Tensor]:
        boxes = entities.boxes.detach()
        keys = self.key(torch.cat([boxes, entities.features, entities.probabilities.detach()], -1))
        return self.softmax(states[:, :2], keys).exp() @ boxes[:, None], states


@MODELS.register_module()
class LearntAnchors(nn.Module):
    """The same boxes for every image."""

    def __init__(self, embed_dims: int, num_classes: int, num_queries: int) -> None:
        super().__init__()
        centres = torch.empty(2, num_queries, 2).uniform_(0.1, 0.9)
        self.logits = nn.Parameter(torch.cat([centres, torch.full_like(centres, 0.3)], -1).logit())

    def forward(self, states: Tensor, entities: Queries) -> tuple[Tensor, Tensor]:
        return self.logits.sigmoid().expand(states.shape[0], -1, -1, -1), states


@MODELS.register_module()
class PairAnchors(nn.Module):
    """Starts node q on the q-th most confident pair of entities, with their boxes and features.

    This is not in the paper. Its nodes must learn to spread over a scene's pairs, which a few
    hundred pictures are too few for.
    """

    def __init__(self, embed_dims: int, num_classes: int, num_queries: int) -> None:
        super().__init__()

    def forward(self, states: Tensor, entities: Queries) -> tuple[Tensor, Tensor]:
        confidence, count = entities.probabilities.detach().amax(-1), entities.boxes.shape[1]
        if states.shape[2] > count * (count - 1):
            raise InputError(f"PairAnchors: {count} entities have too few pairs for num_queries")
        itself = torch.eye(count, device=states.device)
        pairs = (confidence[:, :, None] * confidence[:, None] - 2 * itself).flatten(1)
        # A pair ties with its reverse, and every runtime must put the two in the same order.
        pairs = pairs * (1 + 1e-4 * torch.ones_like(itself).triu().flatten())
        best = pairs.topk(states.shape[2]).indices
        images = torch.arange(states.shape[0], device=states.device)[:, None, None]
        ends = torch.stack([best // count, best % count], 1)
        indicators = states[:, :2] + entities.features[images, ends]
        return entities.boxes.detach()[images, ends], torch.cat([indicators, states[:, 2:]], 1)
