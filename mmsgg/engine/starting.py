"""A run's first weights, and the trained model among them against which the run is judged."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.runner import BaseLoop

from mmsgg.engine.hooks.labels import bare_model
from mmsgg.engine.result import Candidate
from mmsgg.engine.work_dir import where_now
from mmsgg.errors import DownloadError, InputError
from mmsgg.graph import Annotations
from mmsgg.modelfile.header import check_unseen
from mmsgg.modelfile.loading import StoredModel, read_model
from mmsgg.modelfile.transfer import transfer


def initialise(runner: Any, init_weights: Callable[[], None]) -> Candidate | None:
    """Calls MMEngine's `init_weights`, which copies the first rank's weights to the others.

    `model.pretrained` is read only if no file replaces it, and only by that rank.

    Returns:
        The starting model, if it is a trained one that `Runner.load_checkpoint` will not read.
    """
    model, file = bare_model(runner), runner.start_file
    source = model.pretrained
    needed = _kept(runner) if file else not runner._resume
    if not (needed and is_main_process()):
        model.pretrained = None
    # Retraining resets a part of the first stage in `init_weights`, so that is read before.
    start = _recalled(runner, source) if source and model.retraining and not file else None
    try:
        init_weights()
    except DownloadError as error:
        if not runner.cfg.get("smoke"):
            raise
        runner.logger.warning(
            f"This smoke test uses RANDOM weights; a real run stops here: {error}"
        )
        model.pretrained = source = None
        init_weights()
    if runner._resume and (file or hasattr(source, "started_from")):
        return _recalled(runner, source)
    # A source that has loaded a whole trained model names it.
    names = [getattr(source, "started_from", None)]
    broadcast_object_list(names)
    return Candidate.of(model, names[0]) if names[0] and not file else start


def start_from(runner: Any, stored: StoredModel) -> Candidate:
    """Loads the weights of `load_from`, by the names of their classes and predicates."""
    model = bare_model(runner)
    transfer(stored, model, runner.cfg.model, _kept(runner))
    model.learnt_from = stored.learnt_from
    start = Candidate.of(model, str(runner.start_file or stored.path))
    if stored.vocabulary == model.vocabulary:  # The file's model, exactly as it was.
        start.predicate_counts = torch.tensor(stored.predicate_counts)
        start.weights |= {name: t for name, t in stored.weights.items() if name in start.weights}
    return start


def record_sources(runner: Any) -> None:
    """Refuses a benchmark's held-out split that the loaded weights have learnt from, and then
    adds the training data to what they have."""
    model = bare_model(runner)
    known = getattr(model, "learnt_from", ())
    for loop in () if runner._resume else (runner._val_loop, runner._test_loop):
        if isinstance(loop, BaseLoop):
            for labels in _labels(loop.dataloader.dataset):
                check_unseen(known, labels)
    if isinstance(runner._train_loop, BaseLoop):
        titles = (labels.title for labels in _labels(runner.train_dataloader.dataset))
        model.learnt_from = tuple(dict.fromkeys([*known, *filter(None, titles)]))


def _labels(dataset: Any) -> list[Annotations]:
    if parts := getattr(dataset, "parts", None):
        return [labels for part in parts for labels in _labels(part)]
    return [dataset.annotations, *dataset.extra_labels]


def _kept(runner: Any) -> tuple[str, ...]:
    """The weights that the adapter takes from `model.pretrained` even after `load_from`."""
    model = bare_model(runner)
    return (
        model.adapter.renewed if runner.cfg.model.get("pretrained") and not model.retraining else ()
    )


def _recalled(runner: Any, source: Any) -> Candidate | None:
    """Reads the starting model only to compare with, which a resumed run can do without."""
    try:
        if runner.start_file:
            return start_from(runner, read_model(where_now(runner.start_file)))
        source.load_into(model := bare_model(runner))
    except InputError as error:
        if not runner._resume:
            raise
        runner.logger.warning(f"The result cannot be compared with the starting model: {error}")
        return None
    name = getattr(source, "started_from", getattr(source, "path", "model.pretrained"))
    return Candidate.of(model, str(name)) if name else None
