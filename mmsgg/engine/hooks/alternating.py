"""Ties ACBS retraining to its sampler."""

from typing import Any

from mmengine.hooks import Hook

from mmsgg.datasets.samplers import AlternatingSampler
from mmsgg.engine.hooks.labels import bare_model
from mmsgg.errors import InputError
from mmsgg.models.retraining import AlternatingRetraining
from mmsgg.registry import HOOKS


@HOOKS.register_module()
class AlternatingHook(Hook):
    """In each epoch, lets only the classifier learn whose classes the sampler balances."""

    def before_train_epoch(self, runner: Any) -> None:
        model, sampler = bare_model(runner), runner.train_dataloader.sampler
        recipe = model.retraining
        if not isinstance(recipe, AlternatingRetraining):
            raise InputError("AlternatingHook needs model.retraining.type=AlternatingRetraining")
        if not isinstance(sampler, AlternatingSampler):
            raise InputError(
                "AlternatingHook needs train_dataloader.sampler.type=AlternatingSampler"
            )
        recipe.take_turn(model, sampler.balances_entities(runner.epoch))
