"""A softmax over cosine similarities, with a learnt temperature."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmsgg.errors import InputError

FLOOR = 1e-3


class CosineSoftmax(nn.Module):
    """Compares each role's nodes with the entities, at one temperature for each role.

    At a temperature of 1, no entity among 100 can get more than 7% of the weight. Adam moves a
    weight by about the learning rate at each step, so the temperature itself would need over ten
    thousand steps to fall. Its logarithm is learnt instead, at a multiple of that rate.

    Args:
        initial: the temperature at the start, above 0.001.
        rate: that multiple; 0 fixes the temperature. The default suits only short schedules.
    """

    def __init__(self, initial: float = 1.0, rate: float = 100.0) -> None:
        super().__init__()
        if not initial > FLOOR:
            raise InputError(f"temperature.initial is {initial}, but must be above {FLOOR}")
        self.start, self.rate = math.log(initial - FLOOR), rate
        self.change = nn.Parameter(torch.zeros(2), requires_grad=bool(rate))

    def temperature(self) -> Tensor:
        """The two roles' temperatures. Unlike a clamp, the added floor lets one rise again."""
        return FLOOR + (self.start + self.rate * self.change).exp()

    def forward(self, nodes: Tensor, entities: Tensor) -> Tensor:
        """The log weights [..., B, 2, Q, N] that nodes give to entities, shaped as for `cosine`."""
        return (cosine(nodes, entities) / self.temperature()[:, None, None]).log_softmax(-1)

    def log(self, name: str) -> dict[str, Tensor]:
        """The temperatures, for the training log."""
        subject, object_ = self.temperature().detach()
        return {f"{name}_subject": subject, f"{name}_object": object_}


def cosine(nodes: Tensor, entities: Tensor) -> Tensor:
    """The similarity [..., B, 2, Q, N] of nodes [..., B, 2, Q, D] to entities [B, N, D]."""
    return F.normalize(nodes, dim=-1) @ F.normalize(entities, dim=-1)[:, None].mT
