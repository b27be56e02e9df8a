"""DSGG's relaxed sub-graph matching.

The exact cost of matching entity i to query s(i) is quadratic:

    sum_i entity_cost[i, s(i)] + weight * sum_(i, j, p) edge_cost[s(i), s(j), p]

with the second sum over the true edges. Each assigner here replaces that sum with a linear upper
bound, sum_i bound[i, s(i)], which the Hungarian method minimises. The edge cost is minus the
predicted probability, as DETR's class cost is.
"""

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.finite import total_cost
from mmsgg.registry import TASK_UTILS


@TASK_UTILS.register_module()
class EntityAssigner:
    """Ordinary DETR matching, which does not look at relations."""

    def assign(
        self, entity_cost: Tensor, scores: Tensor, edges: Tensor, sample: DetDataSample
    ) -> Tensor:
        """Matches one image.

        Args:
            entity_cost: [M, N].
            scores: [N, N, P] predicted probabilities.
            edges: [R, 3] distinct true (subject, object, predicate), without self-relations.

        Returns:
            [M] each entity's query, or UNMATCHED.
        """
        return solve(entity_cost)


class _BoundAssigner(EntityAssigner):
    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def assign(
        self, entity_cost: Tensor, scores: Tensor, edges: Tensor, sample: DetDataSample
    ) -> Tensor:
        bound = self.weight * self.bound(entity_cost, scores, edges)
        return solve(total_cost({"entity": entity_cost, "relation": bound}, sample))

    def bound(self, entity_cost: Tensor, scores: Tensor, edges: Tensor) -> Tensor:
        """[M, N] each entity's share of the edge costs, at most, if it takes each query."""
        raise NotImplementedError


@TASK_UTILS.register_module()
class WorstPartnerAssigner(_BoundAssigner):
    """Charges each end of an edge half of what it would cost with its worst partner.

    This follows the paper's wording, but every query has some partner with a probability near 0,
    so the bound is almost flat and seldom changes the entity matching.
    """

    def bound(self, entity_cost: Tensor, scores: Tensor, edges: Tensor) -> Tensor:
        subjects, objects, predicates = edges.unbind(1)
        itself = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
        others = scores.masked_fill(itself[..., None], 1.0)
        leaving, entering = -others.amin(1).T, -others.amin(0).T  # [P, N] each
        return _share(entity_cost, subjects, leaving[predicates], objects, entering[predicates])


@TASK_UTILS.register_module()
class AnchoredAssigner(_BoundAssigner):
    """A bound that is exact at the entity-only matching, so its result is never worse than that.

    For an edge with costs c that entity matching puts on queries (a0, b0),
    c[a, b] <= c[a, b0] + max_a' (c[a', b] - c[a', b0]), and likewise with the roles swapped.
    The bound is the mean of the two.
    """

    def bound(self, entity_cost: Tensor, scores: Tensor, edges: Tensor) -> Tensor:
        anchors = solve(entity_cost)[edges[:, :2]]
        anchored = (anchors != UNMATCHED).all(1)
        subjects, objects, predicates = edges[anchored].unbind(1)
        a0, b0 = anchors[anchored].unbind(1)
        cost = -scores.permute(2, 0, 1)[predicates]  # [R, N, N]
        each = torch.arange(len(cost), device=cost.device)
        column, row = cost[each, :, b0], cost[each, a0]  # [R, N] each
        leaving = column + (cost - row[:, None, :]).amax(2)
        entering = row + (cost - column[:, :, None]).amax(1)
        return _share(entity_cost, subjects, leaving, objects, entering)


def _share(
    like: Tensor, subjects: Tensor, leaving: Tensor, objects: Tensor, entering: Tensor
) -> Tensor:
    """Sums half of each edge's [R, N] terms into the rows of its two entities."""
    bound = torch.zeros_like(like).index_add_(0, subjects, leaving, alpha=0.5)
    return bound.index_add_(0, objects, entering, alpha=0.5)
