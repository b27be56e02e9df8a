"""Checkpoints that are whole, finite, safe to load, and enough to resume exactly."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from torch import Tensor

from mmsgg.engine import resuming
from mmsgg.engine.hooks.labels import bare_model
from mmsgg.engine.work_dir import LATEST_FILE, MODEL_FILE, find_best, is_run_file, numbered
from mmsgg.errors import InputError, NonFiniteError
from mmsgg.graph.files import replacing, writing
from mmsgg.modelfile.loading import make_header, read_model, save_model
from mmsgg.registry import HOOKS

# The options of MMEngine's hook that would put checkpoints where --resume cannot find them.
_UNSUPPORTED = {
    "out_dir": "pass --work-dir",
    "filename_tmpl": "--resume knows checkpoints by their names",
    "backend_args": "checkpoints go to the work folder",
    "file_client_args": "checkpoints go to the work folder",
    "published_keys": f"{MODEL_FILE} is the file to publish",
}


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """Writes `iter_N.pth` as training goes, and the model file at its end.

    MMEngine's own checkpoints hold pickled objects that `torch.load` refuses, and no random
    state. These keep its layout, so that `Runner.resume` reads them.

    Args:
        interval: epochs between checkpoints, or steps if `by_epoch` is false.
        iter_interval: steps between further checkpoints, for long epochs.
        max_keep_ckpts: how many of the latest to keep; all, if it is not positive.
        options: those of MMEngine's hook. `save_best` names validation scores; the best weights
            by the first of them become the model file.
    """

    #: What the checkpoints of whole epochs are named after.
    unit = "iter"

    def __init__(
        self, interval: int = 1, iter_interval: int = 2000, max_keep_ckpts: int = 2, **options: Any
    ) -> None:
        for name, reason in _UNSUPPORTED.items():
            if options.get(name):
                raise InputError(f"the checkpoint hook takes no {name}: {reason}")
        # Every score of ours is better when it is higher.
        keys = {"greater_keys": [""]} if not options.get("less_keys") else {}
        super().__init__(interval, max_keep_ckpts=max_keep_ckpts, **keys | options)
        if self.args:
            raise InputError(f"the checkpoint hook has no option {next(iter(self.args))!r}")
        self.iter_interval = iter_interval
        self.writes_model = True
        #: For each score of `save_best`, its best value and the file that has it.
        self.best: dict[str, tuple[float, Path]] = {}
        self._resumed: dict | None = None
        self._saved_at = self._validated_at = 0
        self._due = False

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if runner._resume and self is checkpoint_hooks(runner)[-1]:
            self._resumed = resuming.fit_checkpoint(runner, checkpoint)

    def before_train(self, runner: Any) -> None:
        # So that a config which cannot be stored fails before the first step.
        make_header(runner.cfg, bare_model(runner))
        self._labels = resuming.label_digests(runner)
        self._saved_at = runner.iter
        if self.save_best and not resuming.validates(runner):
            runner.logger.warning(
                "save_best needs a validation split, and never chooses by the test split: the "
                "last weights will be kept. To choose, set train_dataloader.dataset.holdout=0.1"
            )
            self.save_best: list[str] | None = None
        elif self.save_best and runner.iter and runner._resume:
            self._recall_best(runner)
        if self._resumed is not None:
            resuming.go_on(runner, self._resumed)

    def _recall_best(self, runner: Any) -> None:
        """From the files themselves, which may be younger than the resumed checkpoint."""
        if not Path(runner._load_from).parent.samefile(runner.work_dir):
            return
        for path in find_best(runner.work_dir):
            name, score = read_model(path).training["meta"]["best"]
            if self.key_indicators == ["auto"]:
                self._init_rule(self.rules, [name])
            if name in self.key_indicators:
                self.best[name] = score, path

    def after_train_iter(self, runner: Any, batch_idx: int, **kwargs: Any) -> None:
        self._due |= self.every_n_train_iters(runner, self.iter_interval)
        if not self.by_epoch:
            self._due |= self.every_n_train_iters(runner, self.interval, self.save_begin)
        # At an epoch's end the schedulers have yet to step, so that is left to the next method.
        ends = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not (ends and resuming.counts_epochs(runner)) and not self.is_last_train_iter(runner):
            self._save_if_due(runner, runner.iter + 1, f"iter_{runner.iter + 1}")

    def after_train_epoch(self, runner: Any) -> None:
        self._due |= self.save_last and runner.iter == runner.max_iters
        if self.by_epoch:
            self._due |= self.every_n_epochs(runner, self.interval, self.save_begin)
        self._save_if_due(runner, runner.iter, self._name(runner, runner.epoch + 1))

    def after_val_epoch(self, runner: Any, metrics: dict[str, float]) -> None:
        self._scores = metrics

    def after_val(self, runner: Any) -> None:
        """By now, every hook has put back any weights that it swapped for validation."""
        self._validated_at = runner.iter
        if not (self.save_best and runner.iter):
            return
        if self.key_indicators == ["auto"]:
            self._init_rule(self.rules, [next(iter(self._scores))])
        for name in self.key_indicators:
            score = self._scores.get(name)
            if score is None:
                raise InputError(f"save_best: the validation data gives no {name}")
            if name not in self.best or self.is_better_than[name](score, self.best[name][0]):
                self._save_best(runner, name, score)

    def after_train(self, runner: Any) -> None:
        if self.save_last and runner.train_loop.stop_training:
            self._due, self._saved_at = True, 0
            self._save_if_due(runner, runner.iter, self._name(runner, runner.epoch))
        if self.writes_model and is_main_process():
            model, best = bare_model(runner), self.chosen()
            kept = {name: t.clone() for name, t in model.state_dict().items()}
            model.load_state_dict(read_model(best).weights if best else scored_weights(runner))
            save_model(Path(runner.work_dir, MODEL_FILE), runner.cfg, model)
            model.load_state_dict(kept)

    def chosen(self) -> Path | None:
        """The best checkpoint by the first score of `save_best`, if there is one."""
        return self.best[self.key_indicators[0]][1] if self.best else None

    def _name(self, runner: Any, epoch: int) -> str:
        by_epoch = self.unit == "epoch" and self.by_epoch
        return f"epoch_{epoch}" if by_epoch else f"iter_{runner.iter}"

    def _save_if_due(self, runner: Any, steps: int, name: str) -> None:
        # A checkpoint holds no gradients, so it waits until accumulated ones have been applied.
        if not (self._due and runner.optim_wrapper.should_update() and steps > self._saved_at):
            return
        self._due, self._saved_at = False, steps
        state = resuming.training_state(runner, steps, self._labels, self._validated_at == steps)
        path = Path(runner.work_dir, f"{name}.pth")
        write_checkpoint(runner, path, steps, state if self.save_optimizer else {})
        if not is_main_process():
            return
        with replacing(path.with_name(LATEST_FILE)) as partial:
            partial.write_text(str(path))
        if self.max_keep_ckpts > 0:
            for old in numbered(runner.work_dir, name.partition("_")[0])[: -self.max_keep_ckpts]:
                old.unlink()

    def _save_best(self, runner: Any, name: str, score: float) -> None:
        by_epoch = self.by_epoch and resuming.counts_epochs(runner)
        when = f"epoch_{runner.epoch}" if by_epoch else f"iter_{runner.iter}"
        path = Path(runner.work_dir, f"best_{name.replace('/', '_')}_{when}.pth")
        write_checkpoint(runner, path, runner.iter, {"meta": {"best": (name, score)}})
        self.best[name] = score, path
        runner.logger.info(f"The best {name} so far is {score:.2f}, saved as {path.name}")
        if is_main_process():
            for old in set(find_best(runner.work_dir, name)) - {path}:
                old.unlink()


class StockCheckpointHook(SafeCheckpointHook):
    """What the runner builds for MMEngine's `CheckpointHook`: its defaults and names, and safe
    files. The original would also delete its best file before it has written the next."""

    unit = "epoch"

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"interval": -1, "iter_interval": 0, "max_keep_ckpts": -1} | options)


def checkpoint_hooks(runner: Any) -> list[SafeCheckpointHook]:
    return [hook for hook in runner.hooks if isinstance(hook, SafeCheckpointHook)]


def _with_weights(runner: Any, state: dict) -> dict:
    """Hooks may add to a checkpoint, and `EMAHook` puts its average in the weights' place."""
    model = bare_model(runner)
    header = make_header(runner.cfg, model)
    checkpoint = {"header": header, "meta": {}, "state_dict": model.state_dict(), **state}
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    return checkpoint


def scored_weights(runner: Any) -> dict[str, Tensor]:
    """A copy of the weights that validation would score now."""
    weights = _with_weights(runner, {})["state_dict"]
    return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}


def write_checkpoint(runner: Any, path: Path, steps: int, state: dict) -> None:
    """Saves the weights after `steps` steps, together with `state`."""
    for name, tensor in bare_model(runner).state_dict().items():
        if not tensor.isfinite().all():
            raise NonFiniteError(f"{name} is not finite after step {steps}")
    if not is_main_process():
        return
    checkpoint = _with_weights(runner, state | {"meta": state.get("meta", {}) | {"iter": steps}})
    for unfinished in path.parent.glob(".partial-*.pth"):  # Left by a killed run.
        unfinished.unlink()
    try:
        with writing(path, is_run_file) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                # After a failed write, closing the archive trips an assertion that hides the cause.
                raise error.__context__ or error from None
    except OSError as error:
        raise OSError(
            f"{path} cannot be written: {error.strerror or error}. Earlier checkpoints are "
            "whole, and --resume goes on from the latest"
        ) from error
