"""How the predicate nodes start.

Queries take the scene and the predicates' position embedding [Q, D], and return the first states
[B, 3, Q, D] of the subject, the object and the predicate. SGTR+'s anchors take those states and
the entities, and return the first boxes [B, 2, Q, 4] with the states.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from mmdet.models.layers import coordinate_to_encoding
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.sgtr.layers import DecoderLayer
from mmsgg.models.sgtr.lookups import Scene, roi_matrices
from mmsgg.models.sgtr.structures import true_boxes
from mmsgg.models.sgtr.temperature import CosineSoftmax
from mmsgg.models.structures import ImageFeatures, Queries
from mmsgg.models.transfers import uploading_ahead
from mmsgg.registry import MODELS


@MODELS.register_module()
class EntityAwareQueries(nn.Module):
    """Learnt queries attend to the entities, and each is split into three (Eq. 2 to 4)."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(num_queries, embed_dims))
        self.layer = DecoderLayer(embed_dims, layer_cfg, {"type": "EntityLookup"})
        self.split = nn.Linear(embed_dims, 3 * embed_dims)

    def forward(self, scene: Scene, position: Tensor) -> Tensor:
        queries = self.queries.expand(scene.entities.shape[0], -1, -1)
        return _three_parts(self.split, self.layer(queries, queries, scene))


@MODELS.register_module()
class CentreAwareQueries(nn.Module):
    """Eq. 2 to 4 as the authors' code has them. The queries are the predicates' position
    embedding, and attend to the entities plus a sine code of their centres."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.centre_code = nn.Linear(embed_dims, embed_dims)
        self.layer = DecoderLayer(embed_dims, layer_cfg, {"type": "EntityLookup"})
        self.split = nn.Linear(embed_dims, 3 * embed_dims)

    def forward(self, scene: Scene, position: Tensor) -> Tensor:
        code = coordinate_to_encoding(scene.boxes[..., :2], position.shape[-1] // 2)
        scene = replace(scene, entities=scene.entities + self.centre_code(code))
        queries = position.expand(scene.entities.shape[0], -1, -1)
        return _three_parts(self.split, self.layer(queries, torch.zeros_like(position), scene))


def _three_parts(split: nn.Linear, states: Tensor) -> Tensor:
    return split(states.relu()).unflatten(-1, (3, -1)).transpose(1, 2)


@MODELS.register_module()
class HolisticQueries(nn.Module):
    """One learnt vector for all three parts of a node, whatever the scene holds."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(num_queries, embed_dims))

    def forward(self, scene: Scene, position: Tensor) -> Tensor:
        return self.queries.expand(scene.entities.shape[0], 3, -1, -1)


@MODELS.register_module()
class BlankQueries(nn.Module):
    """Zeros, for `PairAnchors`: random states would drown the entities' features that it adds."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.shape = 3, num_queries, embed_dims

    def forward(self, scene: Scene, position: Tensor) -> Tensor:
        return scene.entities.new_zeros(scene.entities.shape[0], *self.shape)


@MODELS.register_module()
class EntityAnchors(nn.Module):
    """Mixes the entities' boxes by their similarity to the indicator (Eq. 14 to 17).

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
    and the pair's geometry. This is not in the paper. The paper's nodes must learn to spread
    over a scene's pairs, and a few hundred images are too few for that.
    """

    def __init__(self, embed_dims: int, num_classes: int, num_queries: int) -> None:
        super().__init__()
        self.features = nn.Linear(2 * embed_dims, embed_dims)
        self.geometry = nn.Linear(GEOMETRY_DIMS, embed_dims, bias=False)

    def forward(self, states: Tensor, entities: Queries) -> tuple[Tensor, Tensor]:
        with uploading_ahead(states):
            ends = _likeliest_pairs(entities, states.shape[2])
        images = torch.arange(states.shape[0], device=states.device)[:, None, None]
        features, boxes = entities.features[images, ends], entities.boxes.detach()[images, ends]
        predicate = self.features(torch.cat(features.unbind(1), -1))
        predicate = predicate + self.geometry(pair_geometry(*boxes.unbind(1)))
        return boxes, states + torch.cat([features, predicate[:, None]], 1)


@torch.no_grad()
def _likeliest_pairs(entities: Queries, wanted: int) -> Tensor:
    """The subjects and objects [B, 2, wanted] of the pairs that are confident and close."""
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
    """Each entity's confidence [B, N], lowered by its overlap with a better one of its class."""
    confidence, labels = probabilities.max(-1)
    better = confidence[:, :, None] < confidence[:, None]
    repeats = bbox_overlaps(corners, corners) * (better & (labels[:, :, None] == labels[:, None]))
    return confidence * (1 - repeats.amax(-1))


@MODELS.register_module()
class TrueEntities(nn.Module):
    """Stands in for the N queries: true boxes and classes, with features pooled from the image.

    Only the node generator sees them. The nodes are still linked to the detected entities.
    """

    def __init__(self, embed_dims: int, num_classes: int, size: int = 7) -> None:
        super().__init__()
        self.num_classes, self.size = num_classes, size
        self.classes = nn.Embedding(num_classes + 1, embed_dims)  # The last fills unused slots.

    def forward(self, queries: Queries, image: ImageFeatures, samples: SampleList) -> Queries:
        boxes = torch.zeros_like(queries.boxes)
        labels = torch.full_like(boxes[..., 0], self.num_classes, dtype=torch.long)
        for index, sample in enumerate(samples):
            if "gt_instances" not in sample:
                raise InputError("this model reads the true entities, so it needs annotations")
            count = min(len(sample.gt_instances), boxes.shape[1])
            boxes[index, :count] = true_boxes(sample)[:count]
            labels[index, :count] = sample.gt_instances.labels[:count]
        rows, columns = (each.mean(2) for each in roi_matrices(boxes, image, self.size))
        pooled = (rows[..., None] * columns[..., None, :]).flatten(2) @ image.tokens
        classes = F.one_hot(labels, self.num_classes + 1)[..., :-1].float()
        return Queries(pooled + self.classes(labels), classes, boxes)
