"""A relation head that reads an entity's label and box first, and its appearance second.

"A person with a small box on top wears a hat" can be learnt from labels alone, with no pictures
and in seconds. Appearance then only has to correct that.
"""

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmsgg.models.adapters.boxes import true_corners
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.losses import shared_count
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries
from mmsgg.registry import MODELS

INITIAL_PROBABILITY = 0.0025
LABEL_DIMS = 64


class Layout(nn.Module):
    """Predicates from two labels and how their boxes lie to each other."""

    def __init__(self, num_classes: int, num_predicates: int, hidden_dims: int) -> None:
        super().__init__()
        self.labels = nn.Embedding(num_classes, LABEL_DIMS)
        self.hidden = nn.Sequential(
            nn.Linear(2 * LABEL_DIMS + GEOMETRY_DIMS, hidden_dims),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(hidden_dims, hidden_dims),
            nn.ReLU(),
        )
        self.output = nn.Linear(hidden_dims, num_predicates)
        nn.init.normal_(self.labels.weight, std=0.5)
        nn.init.constant_(self.output.bias, bias_init_with_prob(INITIAL_PROBABILITY))

    def forward(self, labels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Features [K, H] and logits [K, P] for K pairs' `labels` [K, 2] and `boxes` [K, 2, 4]."""
        geometry = pair_geometry(boxes[:, 0], boxes[:, 1])
        hidden = self.hidden(torch.cat([self.labels(labels).flatten(1), geometry], 1))
        return hidden, self.output(hidden)


@MODELS.register_module()
class LayoutHead(RelationHead):
    """Scores each predicate of a pair, given that both entities are real and rightly labelled.

    It so trains on the pairs of true entities alone, a few dozen an image and not N x N, and leaves
    doubt about entities to their own scores. `LayoutHook` trains its `layout` ahead of the rest.
    """

    tasks = ("sgdet", "sgcls", "predcls")
    reads_extra_labels = True

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        layout_dims: int = 256,
        hidden_dims: int = 128,
        dropout: float = 0.3,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.layout = Layout(num_classes, num_predicates, layout_dims)
        self.roles = nn.Sequential(nn.Dropout(dropout), nn.Linear(embed_dims, 2 * hidden_dims))
        self.context = nn.Linear(layout_dims, hidden_dims, bias=False)
        self.classifier = nn.Linear(hidden_dims, num_predicates)
        self.loss_weight = loss_weight
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, queries: Queries, samples: SampleList) -> Queries:
        """Which pairs are wanted is known only after matching, so nothing is scored yet."""
        return queries

    def loss(
        self, output: Queries, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        total, count = output.features.new_zeros(()), 0
        for features, match, sample in zip(output.features, matches, samples, strict=True):
            pairs, targets, counted = self._targets(match != UNMATCHED, sample)
            boxes = bbox_xyxy_to_cxcywh(true_corners(sample))
            logits = self._logits(features[match], sample.gt_instances.labels, boxes, pairs)
            total = total + F.binary_cross_entropy_with_logits(
                logits, targets, counted, reduction="sum"
            )
            count += len(pairs)
        return {"loss_relation": self.loss_weight * total / shared_count(count, total)}

    def candidates(self, output: Queries) -> list[Candidates]:
        queries = torch.arange(output.boxes.shape[1], device=output.boxes.device)
        pairs = torch.cartesian_prod(queries, queries)
        images = zip(output.features, output.probabilities.argmax(2), output.boxes, strict=True)
        weights = output.boxes.new_ones(len(pairs))
        return [Candidates(pairs, self._logits(*each, pairs), weights) for each in images]

    def _logits(self, features: Tensor, labels: Tensor, boxes: Tensor, pairs: Tensor) -> Tensor:
        """[K, P] for `pairs` [K, 2] of one image's entities."""
        context, logits = self.layout(labels[pairs], boxes[pairs])
        subjects, objects = self.roles(features).chunk(2, 1)
        hidden = subjects[pairs[:, 0]] + objects[pairs[:, 1]] + self.context(context)
        return logits + self.classifier(hidden.relu())

    def _targets(self, matched: Tensor, sample: DetDataSample) -> tuple[Tensor, Tensor, Tensor]:
        """The pairs [K, 2] of matched entities, their targets [K, P], and which of those count."""
        count, rank = int(matched.sum()), matched.cumsum(0) - 1
        relations = sample.gt_relations[matched[sample.gt_relations.pairs].all(1)]
        entries = torch.column_stack([rank[relations.pairs], relations.labels])
        targets = torch.zeros(count, count, self.num_predicates, device=matched.device)
        counted = torch.ones_like(targets)
        counted[entries[relations.ignored].unbind(1)] = 0
        true = entries[~relations.ignored].unbind(1)
        targets[true] = counted[true] = 1
        distinct = ~torch.eye(count, dtype=torch.bool, device=matched.device)
        return matched.nonzero()[:, 0][distinct.nonzero()], targets[distinct], counted[distinct]
