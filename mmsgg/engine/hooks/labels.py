"""Hands what the training labels say to the model and the metric."""

from dataclasses import replace
from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper

from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.errors import InputError
from mmsgg.models import SceneGraphModel
from mmsgg.models.structures import TrainingStart
from mmsgg.registry import HOOKS
from mmsgg.upstream.random_state import random_state_kept


def bare_model(runner: Any) -> SceneGraphModel:
    """The runner's model, without any distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def graph_metrics(loop: Any) -> list[SceneGraphMetric]:
    """The scene graph metrics of a validation or test loop."""
    return [metric for metric in loop.evaluator.metrics if isinstance(metric, SceneGraphMetric)]


@HOOKS.register_module()
class TrainingLabelsHook(Hook):
    """Gives the model its vocabulary and predicate counts, and the metric its seen triplets."""

    priority = "HIGH"

    def before_run(self, runner: Any) -> None:
        # Only `Runner.train` builds the loop. This must precede `init_weights`, which reads names.
        self.dataset = None
        if isinstance(runner._train_loop, dict | None):
            return
        self.dataset = runner.train_dataloader.dataset
        if not len(runner.train_dataloader):
            raise InputError("the training split has too few images to fill one batch")
        read = bare_model(runner).relation_head.reads_extra_labels
        if getattr(self.dataset, "extra_labels", None) and not read:
            raise InputError("only the layout head's configs learn from the dataset's extra_labels")
        bare_model(runner).set_vocabulary(self.dataset.vocabulary, self.dataset.predicate_counts())

    def before_train(self, runner: Any) -> None:
        model = bare_model(runner)
        # A resumed or retrained model has been prepared by the run that it continues.
        if not (runner.iter or model.retraining):
            start = TrainingStart(bool(runner._load_from), runner.cfg.get("smoke", False))
            with random_state_kept():
                model.adapter.prepare(self.dataset, start)
                model.relation_head.prepare(self.dataset, start)

    def before_val(self, runner: Any) -> None:
        self._inform(runner, runner.val_loop)

    def before_test(self, runner: Any) -> None:
        self._inform(runner, runner.test_loop)

    def _inform(self, runner: Any, loop: Any) -> None:
        for metric in graph_metrics(loop):
            metric.options = replace(metric.options, task=bare_model(runner).task)
            if self.dataset is not None and metric.seen_triplets is None:
                metric.seen_triplets = self.dataset.seen_triplets()
