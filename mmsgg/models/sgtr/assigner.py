"""Matches predicate nodes to true triplets (Eq. 40 to 44 of the SGTR+ paper).

A cost term maps the proposals and the true triplets to [L, T, Q, K], or to [L, T, Q, 1] if it does
not depend on the entities. Each true triplet is compared with the nodes of its own image.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.finite import total_cost
from mmsgg.models.sgtr.structures import Assembled, TrueTriplets, giou
from mmsgg.models.transfers import to_host
from mmsgg.registry import TASK_UTILS

LEFT_OVER = 1e6  # More than any real match costs.


@dataclass
class Proposals:
    """What the matching compares with the true triplets.

    Attributes:
        logits: [L, B, Q, P or P + 1] and `probabilities`: [L, B, Q, P], of the predicates.
        centres: [L, B, 2, Q, 2].
    """

    logits: Tensor
    probabilities: Tensor
    centres: Tensor
    assembled: Assembled

    def picked(self, values: Tensor, truth: TrueTriplets) -> Tensor:
        """From a value for each entity [L, T, 2, N], those of the picked ones [L, T, 2, Q, K]."""
        picks = self.assembled.picks[:, truth.images]
        return values.gather(-1, picks.flatten(-2)).unflatten(-1, picks.shape[-2:])

    def overlaps(self, truth: TrueTriplets) -> Tensor:
        """The GIoU [L, T, 2, Q, K] of the picked entities with the true ones."""
        boxes = self.assembled.boxes[:, truth.images]
        return self.picked(giou(truth.boxes.expand(len(boxes), -1, -1, -1), boxes), truth)


class _Term:
    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight


class _FallingTerm(_Term):
    """A cost of `base` ** -similarity. The paper writes e, and its code uses 32."""

    def __init__(self, weight: float = 1.0, base: float = 32.0) -> None:
        super().__init__(weight)
        self.base = base

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return self.weight * (-math.log(self.base) * self.similarity(proposals, truth)).exp()

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        raise NotImplementedError


@TASK_UTILS.register_module()
class PredicateCost(_FallingTerm):
    """Falls with the probability of the true predicate.

    Args:
        softmax: take it from a softmax even where the loss is on sigmoids, as the authors do.
    """

    def __init__(self, weight: float = 1.0, base: float = 32.0, softmax: bool = False) -> None:
        super().__init__(weight, base)
        self.softmax = softmax

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        probabilities = proposals.logits.softmax(-1) if self.softmax else proposals.probabilities
        return probabilities.mT[:, truth.images, truth.predicates, :, None]


@TASK_UTILS.register_module()
class EndClassCost(_FallingTerm):
    """Falls with the two entities' probabilities of their true classes."""

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        true_class = proposals.assembled.classes.mT[:, truth.images[:, None], truth.labels]
        return proposals.picked(true_class, truth).sum(2)


@TASK_UTILS.register_module()
class EndGIoUCost(_FallingTerm):
    """Falls with the two entities' GIoU with their true boxes, each clipped at 0."""

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return proposals.overlaps(truth).clamp(min=0).sum(2)


@TASK_UTILS.register_module()
class EndL1Cost(_Term):
    """The mean of the two entities' L1 distances to their true boxes."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        boxes = proposals.assembled.boxes[:, truth.images, None]
        distances = (boxes - truth.boxes[:, :, None]).abs().sum(-1)
        return self.weight / 2 * proposals.picked(distances, truth).sum(2)


@TASK_UTILS.register_module()
class CentreCost(_Term):
    """The L1 distance from the predicate branch's two centres to the true ones."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        offsets = proposals.centres[:, truth.images] - truth.centres[:, :, None]
        return self.weight * offsets.abs().sum(2).sum(-1, keepdim=True)


@TASK_UTILS.register_module()
class LinkCost(_Term):
    """One minus the mean of the two link scores."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return self.weight * (1 - proposals.assembled.links.exp().mean(2))[:, truth.images]


@TASK_UTILS.register_module()
class TripletAssigner:
    """A node costs as much as the cheapest of its K triplets, and takes at most one true triplet.

    Self-relations stay unmatched, since prediction never emits one.

    Args:
        match_costs: registered cost terms, which are summed.
        top_k: K, the triplets that the neck assembles for each node. With 0, a node is judged by
            its own indicators.
        min_overlap: a match is kept only if both ends of the node's triplet have at least this
            GIoU with their true boxes. Otherwise a pair that no node has found teaches its
            predicate to some other pair. The paper has no such limit.
    """

    def __init__(
        self, match_costs: Sequence[dict], top_k: int = 25, min_overlap: float | None = None
    ) -> None:
        if not match_costs:
            raise InputError("TripletAssigner needs at least one term in match_costs")
        self.match_costs = [TASK_UTILS.build(term) for term in match_costs]
        self.top_k, self.min_overlap = top_k, min_overlap

    @torch.no_grad()
    def assign(self, proposals: Proposals, truth: TrueTriplets, samples: SampleList) -> Tensor:
        """Each true triplet's node [L, T] in each layer, or UNMATCHED, on the CPU."""
        cost, cheapest = self.cost(proposals, truth).min(-1)
        allowed = truth.distinct[:, None].expand_as(cost)
        # A row of equal costs takes whichever node is left over.
        cost = cost.where(allowed, LEFT_OVER)
        if self.min_overlap is not None:
            worse_end = proposals.overlaps(truth).amin(2).gather(-1, cheapest[..., None])[..., 0]
            allowed = allowed & (worse_end >= self.min_overlap)
        cost, allowed = to_host([cost, allowed])
        self.check_finite(cost, proposals, truth, samples)
        match = match_each_image(solve, cost, samples)
        return match.where(allowed.gather(2, match.clamp(min=0)[..., None])[..., 0], UNMATCHED)

    def count(self, match: Tensor) -> float:
        """The number of triplets that each layer's losses are averaged over."""
        return int((match != UNMATCHED).sum()) / len(match)

    def cost(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        """The sum [L, T, Q, K] of the terms."""
        return torch.as_tensor(sum(term(proposals, truth) for term in self.match_costs))

    def check_finite(
        self, cost: Tensor, proposals: Proposals, truth: TrueTriplets, samples: SampleList
    ) -> None:
        """Names the term and the image at fault if `cost` [L, T, ...] is not finite."""
        broken = (~cost.isfinite().flatten(2).all(2).all(0)).nonzero()
        if len(broken):  # The terms are large, so they are kept apart only to name the culprit.
            terms = {type(t).__name__: t(proposals, truth).sum().cpu() for t in self.match_costs}
            total_cost(terms, samples[int(truth.images[int(broken[0])])])


def match_each_image(
    solver: Callable[[Tensor], Tensor], cost: Tensor, samples: SampleList
) -> Tensor:
    """Calls `solver` on each image's rows of each layer of `cost` [L, T, ...], to give [L, T]."""
    counts = [len(sample.gt_relations) for sample in samples]
    return torch.stack([torch.cat([*map(solver, layer.split(counts))]) for layer in cost])
