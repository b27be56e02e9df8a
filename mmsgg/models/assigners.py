"""The one call to the linear assignment solver."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

UNMATCHED = -1


def solve(cost: Tensor) -> Tensor:
    """The cheapest one-to-one matching for a [M, N] cost.

    Returns:
        [M] each row's column. Where there are more rows than columns, the rest are UNMATCHED.
    """
    rows, columns = linear_sum_assignment(cost.detach().cpu().numpy())
    match = np.full(len(cost), UNMATCHED, dtype=np.int64)
    match[rows] = columns
    return torch.from_numpy(match).to(cost.device)
