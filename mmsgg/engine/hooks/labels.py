"""Hands what the training labels say to the model and the metric."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper

from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.errors import InputError
from mmsgg.models import SceneGraphModel
from mmsgg.models.structures import TrainingStart
from mmsgg.registry import HOOKS
from mmsgg.upstream.random_state import random_state_kept

_NAMED = 8


def bare_model(runner: Any) -> SceneGraphModel:
    """The runner's model, without any distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def graph_metrics(loop: Any) -> list[SceneGraphMetric]:
    """The scene graph metrics of a validation or test loop."""
    return [metric for metric in loop.evaluator.metrics if isinstance(metric, SceneGraphMetric)]


def _remarks(dataset: Any, model: SceneGraphModel) -> Iterator[str]:
    """What the model cannot learn from these training labels."""
    labels, names = dataset.annotations, dataset.vocabulary
    sizes = np.bincount(labels.entity_table()[:, 0], minlength=len(labels))
    queries = next(
        (m.num_queries for m in model.detector.modules() if hasattr(m, "num_queries")), 0
    )
    if queries and (crowded := np.count_nonzero(sizes > queries)):
        yield (
            f"Training images with more entities than the detector's {queries} queries: "
            f"{crowded:,} (image {labels.key(int(sizes.argmax()))!r} has {sizes.max():,}). An "
            "entity that gets no query is not learnt, nor are its relations; raise num_queries"
        )
    classes = {*compress(names.entities, labels.entity_counts())}
    predicates = {predicate for _, predicate, _ in dataset.seen_triplets()}
    kinds = (
        ("entity classes", names.entities, classes),
        ("predicates", names.predicates, predicates),
    )
    for kind, listed, present in kinds:
        if absent := [name for name in listed if name not in present]:
            shown = ", ".join(map(repr, absent[:_NAMED])) + ", ..." * (len(absent) > _NAMED)
            yield f"{len(absent):,} of the {len(listed):,} {kind} have no training example: {shown}"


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
        head = bare_model(runner).relation_head
        if self.dataset.extra_labels and not head.reads_extra_labels:
            raise InputError(f"{type(head).__name__} does not learn from a dataset's extra_labels")
        bare_model(runner).set_vocabulary(self.dataset.vocabulary, self.dataset.predicate_counts())

    def before_train(self, runner: Any) -> None:
        model = bare_model(runner)
        for remark in [] if runner.iter else _remarks(self.dataset, model):
            runner.logger.warning(remark)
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
