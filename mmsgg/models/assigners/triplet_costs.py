"""The terms of the triplet matching cost (Eq. 40 to 44 of the SGTR+ paper).

A term maps the proposals and the true triplets to [L, T, Q, K], or to [L, T, Q, 1] if it does not
depend on the entities. Each true triplet is compared with the nodes of its own image.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from mmsgg.models.triplets import Assembled, TrueTriplets, giou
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
