"""SGTR+'s anchors: the indicators' first boxes.

Each maps the first states [B, 3, Q, D] and the entities to boxes [B, 2, Q, 4] and those states.
"""

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.sgtr.temperature import CosineSoftmax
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
    """Starts node q on the q-th likeliest pair of entities.

    The indicators get the two entities' boxes and features, and the predicate gets both features
    and the pair's geometry. This is not in the paper. Its nodes must learn to spread over a
    scene's pairs, which a few hundred pictures are too few for.
    """

    def __init__(self, embed_dims: int, num_classes: int, num_queries: int) -> None:
        super().__init__()
        self.features = nn.Linear(2 * embed_dims, embed_dims)
        self.geometry = nn.Linear(GEOMETRY_DIMS, embed_dims, bias=False)

    def forward(self, states: Tensor, entities: Queries) -> tuple[Tensor, Tensor]:
        ends = _likeliest_pairs(entities, states.shape[2])
        images = torch.arange(states.shape[0], device=states.device)[:, None, None]
        features, boxes = entities.features[images, ends], entities.boxes.detach()[images, ends]
        predicate = self.features(torch.cat(features.unbind(1), -1))
        predicate = predicate + self.geometry(pair_geometry(*boxes.unbind(1)))
        return boxes, states + torch.cat([features, predicate[:, None]], 1)


@torch.no_grad()
def _likeliest_pairs(entities: Queries, wanted: int) -> Tensor:
    """[B, 2, wanted] the subjects and objects of the pairs that are confident and close."""
    count, corners = entities.boxes.shape[1], bbox_cxcywh_to_xyxy(entities.boxes)
    if wanted > count * (count - 1):
        raise InputError(f"PairAnchors: {count} entities have too few pairs for num_queries")
    confidence = _distinct_confidence(entities.probabilities, corners)
    nearness = 1 + bbox_overlaps(corners, corners, mode="giou")
    itself = torch.eye(count, device=corners.device)
    scores = confidence[:, :, None] * confidence[:, None] * nearness - 3 * itself
    # A pair ties with its reverse, and every runtime must put the two in the same order.
    scores = scores * (1 + 1e-4 * torch.ones_like(itself).triu())
    best = scores.flatten(1).topk(wanted).indices
    return torch.stack([best // count, best % count], 1)


def _distinct_confidence(probabilities: Tensor, corners: Tensor) -> Tensor:
    """[B, N] each entity's confidence, less the share that repeats a better one of its class."""
    confidence, labels = probabilities.max(-1)
    better = confidence[:, :, None] < confidence[:, None]
    repeats = bbox_overlaps(corners, corners) * (better & (labels[:, :, None] == labels[:, None]))
    return confidence * (1 - repeats.amax(-1))
