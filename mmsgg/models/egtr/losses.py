"""EGTR's losses: smoothed relation labels against sampled negatives, and connectivity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor, nn

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.losses import shared_count
from mmsgg.registry import MODELS

# The lowest matching cost that the authors assume: a focal cost and a GIoU cost, each of weight 2.
LOWEST_COST = 2 * 0.75 * math.log(1e-8) - 2


@dataclass
class PairLogits:
    """The logits of `predicates` [B, N, N, P] and `connectivity` [B, N, N], subjects first.

    In training, `entity_costs` holds each image's matching cost [M, N].
    """

    predicates: Tensor
    connectivity: Tensor
    entity_costs: Sequence[Tensor] = ()


@MODELS.register_module()
class SmoothedRelationLoss(nn.Module):
    """Binary cross entropies on a sample of (subject, object, predicate) entries, and on all pairs.

    A true entry's target is the product of its two entities' certainties, which fall as their
    matching costs rise. Relations are therefore learnt only as fast as the entities are.

    Args:
        smoothing: the uncertainty of an entity that is matched at the lowest possible cost.
        negatives: for each true entry, this many false ones are taken among the matched queries.
        unmatched_negatives: the same, among the pairs that have an unmatched query.
        hardest_unmatched: takes the latter by their score, as the former are, and not at random.
    """

    def __init__(
        self,
        smoothing: float = 1e-14,
        negatives: int = 80,
        unmatched_negatives: int = 80,
        hardest_unmatched: bool = True,
        relation_weight: float = 15.0,
        connectivity_weight: float = 30.0,
    ) -> None:
        super().__init__()
        self.cost_shift = math.log(smoothing / (1 - smoothing)) - LOWEST_COST
        self.negatives, self.unmatched_negatives = negatives, unmatched_negatives
        self.hardest_unmatched = hardest_unmatched
        self.relation_weight, self.connectivity_weight = relation_weight, connectivity_weight

    def forward(
        self, output: PairLogits, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        images = zip(output.predicates, output.entity_costs, matches, samples, strict=True)
        sums, counts, related = map(
            torch.stack, zip(*(self._one_image(*each) for each in images), strict=True)
        )
        relation = sums.sum() / shared_count(counts.sum(), sums)
        connectivity = F.binary_cross_entropy_with_logits(
            output.connectivity, related.float(), reduction="sum"
        ) / shared_count(related.numel(), sums)
        return {
            "loss_relation": self.relation_weight * relation,
            "loss_connectivity": self.connectivity_weight * connectivity,
        }

    def _one_image(
        self, logits: Tensor, cost: Tensor, match: Tensor, sample: DetDataSample
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The sum of the losses of the sampled `logits` [N, N, P], their number, and which pairs
        [N, N] are related. Every shape here is known on the host, which therefore never waits."""
        truth, size = sample.gt_relations, len(logits)
        found = match != UNMATCHED
        match = match.clamp(min=0)
        certainty = (-cost.gather(1, match[:, None])[:, 0] - self.cost_shift).sigmoid()
        entries = (*match[truth.pairs].unbind(1), truth.labels)
        listed = found[truth.pairs].all(1).float()
        repeats = torch.zeros_like(logits).index_put_(entries, listed, accumulate=True)
        # A triplet that is listed twice counts once.
        weights = listed * ~truth.ignored / repeats[entries].clamp(min=1)
        num_true = weights.sum()

        matched = cost.new_zeros(size).index_add_(0, match, found.float()) > 0
        both = (matched[:, None] & matched)[..., None]
        scores = logits.detach()
        order = scores if self.hardest_unmatched else torch.rand_like(scores)
        pools = (
            (scores.masked_fill(~both | (repeats > 0), -torch.inf), self.negatives),
            (order.masked_fill(both, -torch.inf), self.unmatched_negatives),
        )
        targets = certainty[truth.pairs].prod(1)
        total = F.binary_cross_entropy_with_logits(
            logits[entries], targets, weights, reduction="sum"
        )
        count = num_true
        for pool, ratio in pools:
            best, where = pool.flatten().topk(min(ratio * len(truth), pool.numel()))
            ranks = torch.arange(len(best), device=best.device)
            taken = (best > -torch.inf) & (ranks < (ratio * num_true).round())
            total = total + (F.softplus(logits.flatten()[where]) * taken).sum()
            count = count + taken.sum()
        return total, count, repeats.sum(2) > 0
