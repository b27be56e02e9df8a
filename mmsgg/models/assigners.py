"""The Hungarian matching that every method uses."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor, long

from mmsgg.errors import NonFiniteError
from mmsgg.models.transfers import to_host, upload

UNMATCHED = -1


def solve(cost: Tensor) -> Tensor:
    """The cheapest one-to-one matching for a cost [..., M, N].

    Returns:
        [..., M] each row's column. Where there are more rows than columns, the rest are UNMATCHED.
    """
    return solve_all([cost])[0]


def solve_all(costs: Sequence[Tensor]) -> list[Tensor]:
    """`solve` for each cost, with one read from their device and one upload."""
    matches = [_solve_on_host(cost.numpy()) for cost in to_host(costs)]
    joined = upload(np.concatenate([match.ravel() for match in matches]), costs[0], long)
    parts = joined.split([match.size for match in matches])
    return [part.view(match.shape) for part, match in zip(parts, matches, strict=True)]


def _solve_on_host(cost: np.ndarray) -> np.ndarray:
    match = np.full(cost.shape[:-1], UNMATCHED, dtype=np.int64)
    for index in np.ndindex(cost.shape[:-2]):
        try:
            rows, columns = linear_sum_assignment(cost[index])
        except ValueError as error:
            raise NonFiniteError("a matching cost is not finite") from error
        match[index][rows] = columns
    return match
