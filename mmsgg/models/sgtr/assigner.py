"""The terms of the triplet matching cost (Eq. 40 to 44 of the SGTR+ paper).

A term maps the proposals and the true triplets to [L, T, Q, K], or to [L, T, Q, 1] if it does not
depend on the entities. Each true triplet is compared with the nodes of its own image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.finite import total_cost
from mmsgg.models.sgtr.structures import Assembled, TrueTriplets, giou
from mmsgg.registry import TASK_UTILS


@dataclass
class Proposals:
    """The nodes' predicate `probabilities` [L, B, Q, P] and `centres` [L, B, 2, Q, 2], and the
    triplets that were assembled for them."""

    probabilities: Tensor
    centres: Tensor
    assembled: Assembled

    def over_roles(self, values: Tensor, truth: TrueTriplets) -> Tensor:
        """From [L, T, 2, N] for each entity, [L, T, Q, K] for the subject plus the object."""
        picks = self.assembled.picks[:, truth.images]
        return values.gather(-1, picks.flatten(-2)).sum(2).unflatten(-1, picks.shape[-2:])


class _Term:
    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight


class _FallingTerm(_Term):
    """`base` to the minus a similarity. The paper writes e, and its code uses 32."""

    def __init__(self, weight: float = 1.0, base: float = 32.0) -> None:
        super().__init__(weight)
        self.base = base

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return self.weight * (-math.log(self.base) * self.similarity(proposals, truth)).exp()

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        raise NotImplementedError


@TASK_UTILS.register_module()
class PredicateCost(_FallingTerm):
    """Falls with the probability of the true predicate."""

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return proposals.probabilities.mT[:, truth.images, truth.predicates, :, None]


@TASK_UTILS.register_module()
class EndClassCost(_FallingTerm):
    """Falls with the two entities' probabilities of their true classes."""

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        true_class = proposals.assembled.classes.mT[:, truth.images[:, None], truth.labels]
        return proposals.over_roles(true_class, truth)


@TASK_UTILS.register_module()
class EndGIoUCost(_FallingTerm):
    """Falls with the two entities' GIoU with their true boxes, each counted from 0."""

    def similarity(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        boxes = proposals.assembled.boxes[:, truth.images]
        overlaps = giou(truth.boxes.expand(len(boxes), -1, -1, -1), boxes)
        return proposals.over_roles(overlaps.clamp(min=0), truth)


@TASK_UTILS.register_module()
class EndL1Cost(_Term):
    """The mean of the two entities' L1 distances to their true boxes."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        boxes = proposals.assembled.boxes[:, truth.images, None]
        distances = (boxes - truth.boxes[:, :, None]).abs().sum(-1)
        return self.weight / 2 * proposals.over_roles(distances, truth)


@TASK_UTILS.register_module()
class CentreCost(_Term):
    """The L1 distance from the predicate branch's two centres to the true ones."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        offsets = proposals.centres[:, truth.images] - truth.boxes[:, :, None, :2]
        return self.weight * offsets.abs().sum(2).sum(-1, keepdim=True)


@TASK_UTILS.register_module()
class LinkCost(_Term):
    """One less the mean of the two link scores."""

    def __call__(self, proposals: Proposals, truth: TrueTriplets) -> Tensor:
        return self.weight * (1 - proposals.assembled.links.exp().mean(2))[:, truth.images]


@TASK_UTILS.register_module()
class TripletAssigner:
    """A node costs as much as the cheapest of its K triplets, and takes at most one true triplet.

    Args:
        match_costs: registered cost terms, which are summed.
        top_k: K, the triplets that the neck assembles for each node. With 0, a node is judged by
            its own indicators.
        min_overlap: a match stands only if both ends of the node's triplet have at least this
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
        """[L, T] each true triplet's node in each layer, or UNMATCHED."""
        total = torch.as_tensor(sum(term(proposals, truth) for term in self.match_costs))
        cost, cheapest = total.min(-1)
        broken = truth.images[~cost.isfinite().all(2).all(0)]
        if len(broken):  # The terms are large, so they are kept apart only to name the culprit.
            terms = {type(term).__name__: term(proposals, truth).sum() for term in self.match_costs}
            total_cost(terms, samples[int(broken[0])])
        counts = truth.images.bincount(minlength=len(samples)).tolist()
        nodes = [torch.cat([solve(image) for image in layer.split(counts)]) for layer in cost.cpu()]
        match = torch.stack(nodes).to(cost.device)
        if self.min_overlap is None:
            return match
        overlaps = _overlaps(proposals.assembled, truth, match, cheapest)
        return match.masked_fill(overlaps < self.min_overlap, UNMATCHED)


def _overlaps(assembled: Assembled, truth: TrueTriplets, match: Tensor, ranks: Tensor) -> Tensor:
    """[L, T] the GIoU of the worse end of each matched node's triplet of rank `ranks` [L, T, Q]."""
    layers = torch.arange(len(match), device=match.device)[:, None]
    rank = ranks.gather(2, match.clamp(min=0)[..., None])[..., 0]
    picks = assembled.picks[layers, truth.images, :, match, rank]
    boxes = assembled.boxes[layers[..., None], truth.images[:, None], picks]
    return giou(boxes, truth.boxes.expand_as(boxes), aligned=True).amin(-1)
