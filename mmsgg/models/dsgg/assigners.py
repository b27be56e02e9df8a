"""DSGG's relaxed sub-graph matching.

The exact cost of matching entity i to query s(i) is quadratic:

    sum_i entity_cost[i, s(i)] + weight * sum_(i, j, p) edge_cost[s(i), s(j), p]

with the second sum over the true edges. Each assigner here replaces that sum with a linear upper
bound, sum_i bound[i, s(i)], which the Hungarian method minimises. The edge cost is minus the
predicted probability, as DETR's class cost is.
"""

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.models.assigners import UNMATCHED, solve_all
from mmsgg.models.dsgg.edges import Edges
from mmsgg.models.finite import total_cost
from mmsgg.registry import TASK_UTILS


@TASK_UTILS.register_module()
class EntityAssigner:
    """Ordinary DETR matching, which does not look at relations."""

    def assign(self, costs: list[Tensor], scores: Tensor, samples: SampleList) -> list[Tensor]:
        """Matches a batch.

        Args:
            costs: each image's [M, N] entity cost.
            scores: [B, N, N, P] predicted probabilities.

        Returns:
            each image's [M]: the query of each entity, or UNMATCHED.
        """
        return solve_all(costs)


class _BoundAssigner(EntityAssigner):
    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def assign(self, costs: list[Tensor], scores: Tensor, samples: SampleList) -> list[Tensor]:
        bounds = self.weight * self.bound(costs, scores, Edges.of(samples))
        images = zip(costs, bounds.split([len(cost) for cost in costs]), samples, strict=True)
        return solve_all([total_cost({"entity": c, "relation": b}, s) for c, b, s in images])

    def bound(self, costs: list[Tensor], scores: Tensor, edges: Edges) -> Tensor:
        """For each of the batch's E entities and each query, the most [E, N] that the entity's
        share of the edge costs can be if it takes that query."""
        raise NotImplementedError


@TASK_UTILS.register_module()
class WorstPartnerAssigner(_BoundAssigner):
    """Charges each end of an edge half of what it would cost with its worst partner.

    This follows the paper's wording, but every query has some partner with a probability near 0,
    so the bound is almost flat and seldom changes the entity matching.
    """

    def bound(self, costs: list[Tensor], scores: Tensor, edges: Edges) -> Tensor:
        itself = torch.eye(scores.shape[1], dtype=torch.bool, device=scores.device)
        cost = _edge_costs(scores, edges).masked_fill(itself, -1.0)
        return _shares(costs, edges, edges.distinct(), cost.amax(2), cost.amax(1))


@TASK_UTILS.register_module()
class AnchoredAssigner(_BoundAssigner):
    """A bound that is exact at the entity-only matching, so its result is never worse than that.

    For an edge with costs c that entity matching puts on queries (a0, b0),
    c[a, b] <= c[a, b0] + max_a' (c[a', b] - c[a', b0]), and likewise with the roles swapped.
    The bound is the mean of the two.
    """

    def bound(self, costs: list[Tensor], scores: Tensor, edges: Edges) -> Tensor:
        anchors = torch.cat(solve_all(costs))[edges.ends]
        a0, b0 = anchors.unbind(1)
        cost = _edge_costs(scores, edges)
        each = torch.arange(len(cost), device=cost.device)
        column, row = cost[each, :, b0], cost[each, a0]  # [R, N] each
        leaving = column + (cost - row[:, None, :]).amax(2)
        entering = row + (cost - column[:, :, None]).amax(1)
        counted = edges.distinct((anchors != UNMATCHED).all(1))
        return _shares(costs, edges, counted, leaving, entering)


def _edge_costs(scores: Tensor, edges: Edges) -> Tensor:
    """The cost [R, N, N] of putting each edge on each pair of queries."""
    return -scores.permute(0, 3, 1, 2)[edges.images, edges.predicates]


def _shares(
    costs: list[Tensor], edges: Edges, counted: Tensor, leaving: Tensor, entering: Tensor
) -> Tensor:
    """Gives half of each counted edge's `leaving` [R, N] to its subject's row, and half of its
    `entering` [R, N] to its object's."""
    halves = torch.stack([leaving, entering], 1) * counted[:, None, None] / 2
    bound = leaving.new_zeros(sum(map(len, costs)), leaving.shape[1])
    return bound.index_add_(0, edges.ends.flatten(), halves.flatten(0, 1))
