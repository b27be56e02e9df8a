"""Relation losses, and the normaliser that all losses share."""

import torch
from mmengine.dist import all_reduce, get_world_size
from torch import Tensor, nn

from mmsgg.models.transfers import upload
from mmsgg.registry import MODELS


def shared_count(count: float | Tensor, like: Tensor) -> Tensor:
    """A loss's divisor: the count over all ranks, at least 1, per rank.

    Gradients are averaged over ranks, so with this divisor several ranks equal one rank with the
    whole batch. Every rank must call it, whatever its images hold.
    """
    total = upload(count, like, torch.float32).detach().clone()
    all_reduce(total)
    return total.clamp(min=1) / get_world_size()


@MODELS.register_module()
class DenseFocalLoss(nn.Module):
    """Focal loss over every (subject, object, predicate) entry, of which a handful are true.

    It is summed and divided by the number of true triplets: a mean over half a million entries
    would leave no gradient to learn from.
    """

    def __init__(self, alpha: float = 0.25, gamma: float = 2.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.alpha, self.gamma, self.loss_weight = alpha, gamma, loss_weight

    def forward(
        self, negatives: Tensor, log_positives: Tensor, counted: Tensor | None = None
    ) -> Tensor:
        """Computes the loss of a batch.

        Args:
            negatives: probabilities of the false entries, in any shape; zeros cost nothing.
            log_positives: [R] log probabilities of the true entries. As logarithms they keep
                their gradient where the probability itself would underflow.
            counted: [R] a mask of the true entries that count; by default, all.
        """
        count: float | Tensor = len(log_positives)
        if counted is not None:
            log_positives, count = log_positives.masked_fill(~counted, 0.0), counted.sum()
        # Scaling keeps log(1 - r) finite at r = 1, where a clamp would also zero the gradient.
        false = -(negatives.pow(self.gamma) * torch.log1p(negatives * (1e-6 - 1))).sum()
        true = -((1 - log_positives.exp()).pow(self.gamma) * log_positives).sum()
        total = self.alpha * true + (1 - self.alpha) * false
        return self.loss_weight * total / shared_count(count, total)
