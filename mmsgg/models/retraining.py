"""Second-stage retraining for the long tail: cRT, DisAlign and ACBS, for any relation head.

A recipe freezes a trained model but for a classifier or two. `model.pretrained` names that model,
and the config picks the sampler.
"""

from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor, nn

from mmsgg.datasets.samplers import AlternatingSampler
from mmsgg.errors import InputError
from mmsgg.registry import HOOKS, MODELS


class Retraining(nn.Module):
    """The model passes itself to the constructor, and then keeps all its layers in evaluation
    mode, so that batch norms keep their statistics too."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.requires_grad_(False)

    def start(self, model: Any) -> None:
        """Called once the first stage's weights are in place."""


@MODELS.register_module()
class ClassifierRetraining(Retraining):
    """cRT (Kang et al., 2020): the predicate classifier learns anew, on balanced samples."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        classifier = model.relation_head.predicate_classifier().requires_grad_(True)
        self.initial_bias = classifier.bias.tolist()

    @torch.no_grad()
    def start(self, model: Any) -> None:
        classifier = model.relation_head.predicate_classifier()
        classifier.reset_parameters()
        # The head's own prior, without which the many false entries would swamp the first steps.
        classifier.bias.copy_(torch.tensor(self.initial_bias))


@MODELS.register_module()
class AlternatingRetraining(ClassifierRetraining):
    """ACBS (Desai et al., 2021): the predicate and the entity classifier learn in turn, each on
    samples balanced for it. It needs `AlternatingSampler` and `AlternatingHook`."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        model.adapter.output_layers()[0].requires_grad_(True)

    def take_turn(self, model: Any, entities: bool) -> None:
        """Lets only the entity classifier learn, or only the predicate classifier."""
        model.adapter.output_layers()[0].requires_grad_(entities)
        model.relation_head.predicate_classifier().requires_grad_(not entities)


@HOOKS.register_module()
class AlternatingHook(Hook):
    """In each epoch, lets only the classifier learn whose classes the sampler balances."""

    def before_train_epoch(self, runner: Any) -> None:
        model = getattr(runner.model, "module", runner.model)
        sampler = runner.train_dataloader.batch_sampler.sampler
        recipe = model.retraining
        if not isinstance(recipe, AlternatingRetraining):
            raise InputError("AlternatingHook needs model.retraining.type=AlternatingRetraining")
        if not isinstance(sampler, AlternatingSampler):
            raise InputError(
                "AlternatingHook needs train_dataloader.sampler.type=AlternatingSampler"
            )
        recipe.take_turn(model, sampler.balances_entities(runner.epoch))


@MODELS.register_module()
class DisAlign(Retraining):
    """DisAlign (Zhang et al., 2021): logits z become z + gate(features) * (scale * z + shift).

    Only that calibration learns, under a loss in which a true triplet weighs as its predicate's
    count to the minus `power`. The weights average 1 over the training triplets.
    """

    weights: Tensor

    def __init__(self, model: Any, power: float = 0.5) -> None:
        super().__init__(model)
        classifier = model.relation_head.predicate_classifier()
        self.power, self.num_predicates = power, model.num_predicates
        self.gate = nn.Linear(classifier.in_features, 1)
        self.scale = nn.Parameter(torch.zeros(classifier.out_features))
        # Not quite 0, at which the gate would get no gradient.
        self.shift = nn.Parameter(torch.full((classifier.out_features,), 1e-4))
        self.register_buffer("weights", torch.ones(classifier.out_features), persistent=False)
        classifier.register_forward_hook(self._calibrate)

    def start(self, model: Any) -> None:
        counts = model.predicate_counts.clamp(min=1)
        weights = counts**-self.power
        self.weights[: len(counts)] = weights * counts.sum() / (weights * counts).sum()

    def _calibrate(self, classifier: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        logits = logits + self.gate(inputs[0]).sigmoid() * (self.scale * logits + self.shift)
        if logits.requires_grad:
            logits.register_hook(self._reweigh)
        return logits

    def _reweigh(self, gradient: Tensor) -> Tensor:
        """The gradient of the weighted loss from that of the head's own, whatever that loss is.

        A loss pulls a logit up only where its class is the true one. Sigmoid logits each have
        their own term of the loss; those of a softmax, with its extra column, share one.
        """
        weights = torch.where(gradient < 0, self.weights, 1.0)
        if gradient.shape[-1] > self.num_predicates:
            weights = weights.prod(-1, keepdim=True)
        return gradient * weights
