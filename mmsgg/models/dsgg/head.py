"""DSGG's dense relation head (Hayder and He, CVPR 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.models.layers import MLP
from mmdet.structures import SampleList
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.dsgg.edges import Edges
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
        """The logits [B, N, N] of all ordered pairs of `features` [B, N, D]."""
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
        # The two halves of one layer over [subject; object], so that no pair is concatenated.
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
        return self.assigner.assign(costs, output.scores, samples)

    def loss(
        self, output: DenseRelations, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        edges = Edges.of(samples)
        ends = torch.cat(matches)[edges.ends]
        matched = (ends != UNMATCHED).all(1)
        # An edge with an unmatched end goes to the diagonal, which no loss looks at.
        pairs = edges.images, *(ends * matched[:, None]).unbind(1)
        true = *pairs, edges.predicates
        log_positives = F.logsigmoid(output.logits[true]) + F.logsigmoid(output.gate[pairs])
        negatives = output.scores.index_put(true, output.scores.new_zeros(()))
        negatives.diagonal(dim1=1, dim2=2).zero_()
        counted = edges.distinct(matched & ~edges.ignored)
        losses = {"loss_relation": self.loss_relation(negatives, log_positives, counted)}
        if self.filter_loss_weight:
            losses["loss_filter"] = self.filter_loss_weight * _filter_loss(output.gate, pairs)
        return losses

    def candidates(self, output: DenseRelations) -> list[Candidates]:
        queries = torch.arange(output.gate.shape[1], device=output.gate.device)
        pairs = torch.cartesian_prod(queries, queries)
        return [
            Candidates(pairs, logits.flatten(0, 1), gate.sigmoid().flatten())
            for logits, gate in zip(output.logits, output.gate, strict=True)
        ]


def _filter_loss(gate: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
    related = torch.zeros_like(gate).index_put_(pairs, gate.new_ones(()))
    related.diagonal(dim1=1, dim2=2).zero_()
    total = F.binary_cross_entropy_with_logits(gate, related, reduction="sum")
    return total / shared_count(gate.numel(), gate)
