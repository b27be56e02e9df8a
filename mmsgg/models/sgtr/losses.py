"""The losses of predicate nodes, under a triplet matching."""

import torch
import torch.nn.functional as F
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from mmsgg.models.losses import shared_count
from mmsgg.models.sgtr.structures import MatchedNodes, giou
from mmsgg.registry import MODELS


@MODELS.register_module()
class PredicateFocalLoss(nn.Module):
    """One sigmoid for each predicate. The sum is divided by the number of true triplets.

    Args:
        scale_by_nodes: also multiply by the nodes over the predicates, as the authors' code does:
            3.6 for Visual Genome, and 0.58 for GQA.
        auxiliary_weight: of all layers but the last, in place of the head's.
        prior: each predicate's probability at the start of training.
    """

    extra_outputs = 0

    def __init__(
        self,
        alpha: float = 0.25,
        gamma: float = 2.0,
        loss_weight: float = 1.0,
        scale_by_nodes: bool = False,
        auxiliary_weight: float | None = None,
        prior: float = 0.01,
    ) -> None:
        super().__init__()
        self.alpha, self.gamma, self.loss_weight = alpha, gamma, loss_weight
        self.scale_by_nodes, self.auxiliary_weight = scale_by_nodes, auxiliary_weight
        self.initial_bias = bias_init_with_prob(prior)

    def forward(self, logits: Tensor, matched: MatchedNodes) -> Tensor:
        """The loss of logits [L, B, Q, P]."""
        nodes, predicates = logits.shape[-2:]
        labels, counted = _predicate_targets(logits, matched, predicates)
        targets = labels[..., None] == torch.arange(predicates, device=logits.device)
        losses = sigmoid_focal_loss(logits, targets.float(), self.alpha, self.gamma).sum(-1)
        layers = (losses * counted).flatten(1).sum(1)
        if self.auxiliary_weight is None:
            total = layers @ matched.layer_weights
        else:
            total = self.auxiliary_weight * layers[:-1].sum() + layers[-1]
        scale = nodes / predicates if self.scale_by_nodes else 1
        return self.loss_weight * scale * total / matched.count

    def log_odds(self, logits: Tensor) -> Tensor:
        """The values [..., P] whose sigmoids are the predicates' probabilities."""
        return logits


@MODELS.register_module()
class PredicateCrossEntropy(nn.Module):
    """A softmax over the predicates and no relation."""

    extra_outputs = 1
    initial_bias = 0.0

    def __init__(self, background_weight: float = 0.08, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.background_weight, self.loss_weight = background_weight, loss_weight

    def forward(self, logits: Tensor, matched: MatchedNodes) -> Tensor:
        """The loss of logits [L, B, Q, P + 1]."""
        labels, counted = _predicate_targets(logits, matched, logits.shape[-1] - 1)
        loss = _cross_entropy(logits, labels, counted, self.background_weight, matched)
        return self.loss_weight * loss

    def log_odds(self, logits: Tensor) -> Tensor:
        """The values [..., P] whose sigmoids are the predicates' probabilities."""
        log_probabilities = logits.log_softmax(-1)[..., :-1]
        return log_probabilities - (1 - log_probabilities.exp()).clamp(min=1e-7).log()


@MODELS.register_module()
class TripletEndLoss(nn.Module):
    """The class and box losses of a triplet's subject and object, summed over both roles."""

    def __init__(
        self,
        class_weight: float = 0.3,
        l1_weight: float = 0.5,
        giou_weight: float = 0.5,
        background_weight: float = 0.1,
    ) -> None:
        super().__init__()
        self.class_weight, self.background_weight = class_weight, background_weight
        self.l1_weight, self.giou_weight = l1_weight, giou_weight

    def classes(self, logits: Tensor, matched: MatchedNodes) -> Tensor:
        """The loss of all indicators' logits [L, B, 2, Q, C + 1]. Unmatched ones are background."""
        labels = torch.full_like(logits[..., 0], logits.shape[-1] - 1, dtype=torch.long)
        labels[matched.layers, matched.truth.images, :, matched.nodes] = matched.truth.labels
        mean = _cross_entropy(logits, labels, 1.0, self.background_weight, matched)
        return 2 * self.class_weight * mean

    def boxes(self, boxes: Tensor, matched: MatchedNodes) -> Tensor:
        """The losses [S, 2] of the matched nodes' boxes [S, 2, 4]."""
        true = matched.truth.boxes
        overlap = giou(boxes, true, aligned=True)
        return self.l1_weight * (boxes - true).abs().sum(-1) + self.giou_weight * (1 - overlap)


def _predicate_targets(
    logits: Tensor, matched: MatchedNodes, background: int
) -> tuple[Tensor, Tensor]:
    """Each node's label [L, B, Q], and whether it counts: a masked triplet's node does not."""
    where = matched.layers, matched.truth.images, matched.nodes
    labels = torch.full_like(logits[..., 0], background, dtype=torch.long)
    counted = torch.ones_like(labels, dtype=torch.bool).index_put_(where, ~matched.truth.ignored)
    return labels.index_put_(where, matched.truth.predicates), counted


def _cross_entropy(
    logits: Tensor,
    labels: Tensor,
    counted: Tensor | float,
    background_weight: float,
    matched: MatchedNodes,
) -> Tensor:
    """DETR's weighted mean, in which the last class is the background."""
    weights = torch.where(labels == logits.shape[-1] - 1, background_weight, 1.0) * counted
    losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    sums = (losses.view_as(labels) * weights).flatten(1).sum(1)
    return (sums / shared_count(weights.flatten(1).sum(1), sums)) @ matched.layer_weights
