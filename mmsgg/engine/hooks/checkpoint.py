"""Checkpoints that are whole, finite, safe to load, and enough to resume exactly."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook

from mmsgg.engine.hooks.labels import bare_model
from mmsgg.engine.resuming import fit_checkpoint, run_schedule, run_settings
from mmsgg.engine.work_dir import find_checkpoints
from mmsgg.errors import NonFiniteError
from mmsgg.graph.files import replacing
from mmsgg.modelfile.loading import make_header, save_model
from mmsgg.registry import HOOKS
from mmsgg.upstream.random_state import get_random_state, random_state_kept, set_random_state

MODEL_FILE = "model.safetensors"


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Writes `iter_N.pth` as training goes, and the model file at its end.

    MMEngine's own checkpoints hold pickled objects that `torch.load` refuses, and no random
    state. These keep its layout, so that `Runner.resume` reads them.

    Args:
        interval: epochs between checkpoints. The last epoch always has one.
        iter_interval: steps between further checkpoints, for long epochs.
        max_keep_ckpts: how many of the latest to keep; all, if it is not positive.
    """

    priority = "VERY_LOW"

    def __init__(
        self, interval: int = 1, iter_interval: int = 2000, max_keep_ckpts: int = 2
    ) -> None:
        self.interval = interval
        self.iter_interval = iter_interval
        self.max_keep_ckpts = max_keep_ckpts
        self.resumed: dict | None = None
        self.due = False

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if runner._resume:
            fit_checkpoint(runner, checkpoint)
            self.resumed = checkpoint["meta"]["random_states"][runner.rank]
            # Tried here, where a failure is blamed on the checkpoint.
            with random_state_kept():
                set_random_state(self.resumed)

    def before_train(self, runner: Any) -> None:
        # Made now, so that a config which cannot be stored fails before the first step.
        self.header = make_header(runner.cfg, bare_model(runner))
        if self.resumed is not None:
            set_random_state(self.resumed)

    def after_train_iter(self, runner: Any, batch_idx: int, **kwargs: Any) -> None:
        self.due |= self.every_n_train_iters(runner, self.iter_interval)
        # At an epoch's end the schedulers have yet to step, so that is left to the next method.
        if not self.end_of_epoch(runner.train_dataloader, batch_idx):
            self._save_if_due(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Any) -> None:
        self.due |= self.every_n_epochs(runner, self.interval) or runner.iter == runner.max_iters
        self._save_if_due(runner, runner.iter)

    def _save_if_due(self, runner: Any, steps: int) -> None:
        # A checkpoint holds no gradients, so it waits until accumulated ones have been applied.
        if self.due and runner.optim_wrapper.should_update():
            self.due = False
            self.save(runner, steps)

    def after_train(self, runner: Any) -> None:
        if is_main_process():
            save_model(Path(runner.work_dir, MODEL_FILE), runner.cfg, bare_model(runner))

    def save(self, runner: Any, steps: int) -> None:
        """Saves the state after `steps` steps."""
        weights = bare_model(runner).state_dict()
        broken = next((name for name, t in weights.items() if not t.isfinite().all()), None)
        if broken:
            raise NonFiniteError(f"{broken} is not finite after step {steps}")
        meta = {
            "epoch": steps // len(runner.train_dataloader),
            "iter": steps,
            "seed": runner.seed,
            "settings": run_settings(runner),
            "schedule": run_schedule(runner),
            "dataset_meta": runner.train_dataloader.dataset.metainfo,
            "random_states": all_gather_object(get_random_state()),
        }
        if is_main_process():
            self._write(runner, Path(runner.work_dir, f"iter_{steps}.pth"), meta, weights)

    def _write(self, runner: Any, path: Path, meta: dict, weights: dict) -> None:
        checkpoint = {
            "header": self.header,
            "meta": meta,
            "state_dict": weights,
            "optimizer": runner.optim_wrapper.state_dict(),
            "param_schedulers": [each.state_dict() for each in runner.param_schedulers or []],
            "message_hub": {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}},
        }
        for unfinished in path.parent.glob(".partial-iter_*.pth"):  # Left by a killed run.
            unfinished.unlink()
        try:
            _save(checkpoint, path)
        except OSError as error:
            raise OSError(
                f"{path} cannot be written: {error.strerror or error}. Earlier checkpoints are "
                "whole, and --resume goes on from the latest"
            ) from error
        with replacing(path.with_name("last_checkpoint")) as partial:
            partial.write_text(str(path))
        if self.max_keep_ckpts > 0:
            for old in find_checkpoints(runner.work_dir)[: -self.max_keep_ckpts]:
                old.unlink()


def _save(checkpoint: dict, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # After a failed write, closing the archive trips an assertion that hides the cause.
            raise error.__context__ or error from None
