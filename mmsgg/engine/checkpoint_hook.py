"""Checkpoints that are whole, finite, safe to load, and enough to resume exactly."""

import io
import re
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook

from mmsgg.engine.labels_hook import bare_model
from mmsgg.engine.model_file import make_header, save_model
from mmsgg.engine.random_state import get_random_state, set_random_state
from mmsgg.errors import InputError, NonFiniteError
from mmsgg.graph.files import replacing
from mmsgg.registry import HOOKS

MODEL_FILE = "model.safetensors"


def find_checkpoints(work_dir: str | Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    named = {path: re.fullmatch(r"iter_(\d+)\.pth", path.name) for path in Path(work_dir).glob("*")}
    return [path for _, path in sorted((int(m[1]), path) for path, m in named.items() if m)]


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Writes `iter_N.pth` as training goes, and the model file at its end.

    MMEngine's own checkpoints hold pickled objects that `torch.load` refuses, and no random
    state. These keep its layout, so that `Runner.resume` reads them.

    Args:
        interval: epochs between checkpoints. The last epoch always has one.
        iter_interval: steps between further checkpoints, for long epochs.
        max_keep_ckpts: how many of the latest to keep.
    """

    priority = "VERY_LOW"

    def __init__(
        self, interval: int = 1, iter_interval: int = 2000, max_keep_ckpts: int = 2
    ) -> None:
        self.interval = interval
        self.iter_interval = iter_interval
        self.max_keep_ckpts = max_keep_ckpts
        self.resumed: dict | None = None

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if runner._resume:
            self.resumed = checkpoint["meta"]

    def before_train(self, runner: Any) -> None:
        # Made now, so that a config which cannot be stored fails before the first step.
        self.header = make_header(runner.cfg, bare_model(runner))
        if self.resumed is None:
            return
        states = self.resumed["random_states"]
        then = len(states), self.resumed["epoch_length"]
        if then != (runner.world_size, len(runner.train_dataloader)):
            raise InputError(
                f"the checkpoint's run had {then[0]} processes and {then[1]} steps an epoch, and "
                f"this one has {runner.world_size} and {len(runner.train_dataloader)}. To go on "
                "from its weights alone, pass --cfg-options load_from=CHECKPOINT without --resume"
            )
        set_random_state(states[runner.rank])

    def after_train_iter(self, runner: Any, batch_idx: int, **kwargs: Any) -> None:
        # At an epoch's end the schedulers have yet to step, so that is left to the next method.
        due = self.every_n_train_iters(runner, self.iter_interval)
        if due and not self.end_of_epoch(runner.train_dataloader, batch_idx):
            self.save(runner, runner.epoch, runner.iter + 1)

    def after_train_epoch(self, runner: Any) -> None:
        if self.every_n_epochs(runner, self.interval) or runner.iter == runner.max_iters:
            self.save(runner, runner.iter // len(runner.train_dataloader), runner.iter)

    def after_train(self, runner: Any) -> None:
        if is_main_process():
            save_model(Path(runner.work_dir, MODEL_FILE), runner.cfg, bare_model(runner))

    def save(self, runner: Any, epoch: int, steps: int) -> None:
        """Saves the state after `steps` steps, of which `epoch` whole epochs are made."""
        weights = bare_model(runner).state_dict()
        broken = next((name for name, t in weights.items() if not t.isfinite().all()), None)
        if broken:
            raise NonFiniteError(f"{broken} is not finite after step {steps}")
        meta = {
            "epoch": epoch,
            "iter": steps,
            "seed": runner.seed,
            "epoch_length": len(runner.train_dataloader),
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
        # Through memory, because torch reports a full disk as an internal assertion.
        torch.save(checkpoint, content := io.BytesIO())
        with replacing(path) as partial:
            partial.write_bytes(content.getbuffer())
        with replacing(path.with_name("last_checkpoint")) as partial:
            partial.write_text(str(path))
        for old in find_checkpoints(runner.work_dir)[: -self.max_keep_ckpts]:
            old.unlink()
