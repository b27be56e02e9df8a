"""DSGG's dense relation head (Hayder and He, CVPR 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.models.layers import MLP
from mmdet.structures import DetDataSample, SampleList
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.losses import shared_count
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries
from mmsgg.registry import MODELS, TASK_UTILS

# At 0.5, the false entries would cost tens of thousands an image, and gradient clipping would
# then erase the detector's gradient.
INITIAL_PROBABILITY = 0.01


@dataclass
class DenseRelations:
    """Predicate `logits` [B, N, N, P], the filter's logits `gate` [B, N, N], and `scores`
    [B, N, N, P], the product of their sigmoids. Subjects come before objects."""

    logits: Tensor
    gate: Tensor
    scores: Tensor


@MODELS.register_module()
class RelationFilter(nn.Module):
    """Whether a pair has any relation, as attention between its two queries.

    The paper writes Q Q^T, which has no direction and saturates on layer-normed queries, so each
    role has its own projection.
    """

    def __init__(self, embed_dims: int) -> None:
        super().__init__()
        self.subject = nn.Linear(embed_dims, embed_dims)
        self.object = nn.Linear(embed_dims, embed_dims)

    def forward(self, features: Tensor) -> Tensor:
        """[B, N, D] to logits [B, N, N]."""
        return self.subject(features) @ self.object(features).mT / math.sqrt(features.shape[-1])


@MODELS.register_module()
class DSGGHead(RelationHead):
    """Scores every predicate of every ordered pair of queries, each on its own.

    Args:
        relation_filter: multiplies all of a pair's scores ("relation distillation"); or None.
        pair_inputs: components whose [B, N, N, hidden_dims] output joins the first layer.
        filter_loss_weight: of a cross entropy on "has any relation". The paper has none.
    """

    tasks = ("sgdet", "sgcls", "predcls")

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        assigner: dict,
        loss_relation: dict,
        relation_filter: dict | None = None,
        hidden_dims: int = 256,
        pair_inputs: Sequence[dict] = (),
        filter_loss_weight: float = 0.0,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        # The two halves of one layer over [subject; object], which is so never concatenated.
        self.subject = nn.Linear(embed_dims, hidden_dims)
        self.object = nn.Linear(embed_dims, hidden_dims, bias=False)
        sizes = {"hidden_dims": hidden_dims, "num_classes": num_classes}
        self.pair_inputs = nn.ModuleList(MODELS.build(c, default_args=sizes) for c in pair_inputs)
        self.classifier = MLP(hidden_dims, hidden_dims, num_predicates, num_layers=2)
        self.relation_filter = relation_filter and MODELS.build(
            relation_filter, default_args={"embed_dims": embed_dims}
        )
        self.assigner = TASK_UTILS.build(assigner)
        self.loss_relation = MODELS.build(loss_relation)
        self.filter_loss_weight = filter_loss_weight
        initial_gate = 0.5 if relation_filter else 1.0
        bias = bias_init_with_prob(INITIAL_PROBABILITY / initial_gate)
        nn.init.constant_(self.classifier.layers[-1].bias, bias)

    def forward(self, queries: Queries, samples: SampleList) -> DenseRelations:
        features = queries.features
        hidden = self.subject(features)[:, :, None] + self.object(features)[:, None]
        for pair_input in self.pair_inputs:
            hidden = hidden + pair_input(queries)
        logits = self.classifier(hidden.relu_()).float()
        if self.relation_filter:
            gate = self.relation_filter(features).float()
        else:
            gate = logits.new_full(logits.shape[:-1], 30.0)  # Its sigmoid is 1 in fp32.
        return DenseRelations(logits, gate, logits.sigmoid() * gate.sigmoid()[..., None])

    @torch.no_grad()
    def assign(
        self, output: DenseRelations, costs: list[Tensor], samples: SampleList
    ) -> list[Tensor]:
        return [
            self.assigner.assign(cost, scores, self._edges(sample), sample)
            for cost, scores, sample in zip(costs, output.scores, samples, strict=True)
        ]

    def loss(
        self, output: DenseRelations, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        entries, ignored = _true_entries(matches, samples)
        true = _distinct(entries[~ignored], output.scores.shape).unbind(1)
        log_positives = F.logsigmoid(output.logits[true]) + F.logsigmoid(output.gate[true[:3]])
        negatives = output.scores.index_put(tuple(entries.T), output.scores.new_zeros(()))
        negatives.diagonal(dim1=1, dim2=2).zero_()
        losses = {"loss_relation": self.loss_relation(negatives, log_positives)}
        if self.filter_loss_weight:
            losses["loss_filter"] = self.filter_loss_weight * _filter_loss(output.gate, entries)
        return losses

    def candidates(self, output: DenseRelations) -> list[Candidates]:
        queries = torch.arange(output.gate.shape[1], device=output.gate.device)
        pairs = torch.cartesian_prod(queries, queries)
        return [
            Candidates(pairs, logits.flatten(0, 1), gate.sigmoid().flatten())
            for logits, gate in zip(output.logits, output.gate, strict=True)
        ]

    def _edges(self, sample: DetDataSample) -> Tensor:
        """[R, 3] the image's distinct (subject, object, predicate), without self-relations."""
        relations, count = sample.gt_relations, len(sample.gt_instances)
        edges = torch.column_stack([relations.pairs, relations.labels])
        return _distinct(edges[edges[:, 0] != edges[:, 1]], (count, count, self.num_predicates))


def _true_entries(matches: list[Tensor], samples: SampleList) -> tuple[Tensor, Tensor]:
    """The true relations as [R, 4] (image, subject query, object query, predicate), and which of
    them [R] resampling has masked. Those with an unmatched end or on the diagonal are left out."""
    parts = []
    for image, (match, sample) in enumerate(zip(matches, samples, strict=True)):
        truth = sample.gt_relations
        images = torch.full_like(truth.labels, image)
        parts.append(torch.column_stack([images, match[truth.pairs], truth.labels, truth.ignored]))
    rows = torch.cat(parts)
    rows = rows[(rows[:, 1:3] != UNMATCHED).all(1) & (rows[:, 1] != rows[:, 2])]
    return rows[:, :4], rows[:, 4].bool()


def _distinct(rows: Tensor, shape: Sequence[int]) -> Tensor:
    """The distinct rows of [R, len(shape)] indices; much faster than `unique(dim=0)`."""
    strides = rows.new_tensor([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return (rows * strides).sum(1).unique()[:, None] // strides % rows.new_tensor(shape)


def _filter_loss(gate: Tensor, entries: Tensor) -> Tensor:
    related = torch.zeros_like(gate).index_put_(tuple(entries.T[:3]), gate.new_ones(()))
    total = F.binary_cross_entropy_with_logits(gate, related, reduction="sum")
    return total / shared_count(gate.numel(), gate)
