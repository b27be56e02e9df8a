"""Training, from a config to a model file and its score."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from mmsgg.config.value_types import checked_types
from mmsgg.engine import runs, work_dir
from mmsgg.engine.batch import keep_recipe
from mmsgg.engine.devices import on_device
from mmsgg.engine.hooks.checkpoint import checkpoint_hooks
from mmsgg.engine.hooks.sanity_check import SanityCheckHook
from mmsgg.engine.result import finish, stand_in_loader
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.precision import has_fast_bf16
from mmsgg.registry import RUNNERS
from mmsgg.upstream.distributed import launched

SMOKE_STEPS = 3
SMOKE_IMAGES = 4


def train(cfg: Config, overwrite: bool = False) -> dict[str, Any]:
    """Trains, and writes model.safetensors and metrics.json into `cfg.work_dir`.

    The score, which is also returned, is that of the model file on the validation split or, where
    the data has none, on the test split. Nothing is ever chosen by the test split.

    Args:
        overwrite: replace a run that the folder already holds, which is otherwise an error.
    """
    cfg = runs.with_checked_data(cfg)
    cfg.work_dir = str(runs.work_dir(cfg))
    _choose_final_split(cfg)
    folder = Path(cfg.work_dir)
    with checked_types(cfg), work_dir.locked(folder, cfg.get("launcher", "none")), on_device(cfg):
        earlier = work_dir.checkpoints_to_replace(folder, cfg.get("resume"), overwrite)
        runner = _build_runner(cfg)
        held_out = runner.val_loop or runner.test_loop
        runs.main_metric(held_out).calibrates = True
        stand_in = stand_in_loader(runner, held_out)
        runner.register_hook(SanityCheckHook(held_out), "LOWEST")
        runner.register_hook(progress := _Progress(folder, earlier), "HIGHEST")
        try:
            runner.train()
        except _Finished:
            runner.logger.info(
                f"This run is already finished, after {runner.iter:,} steps. To train on, lengthen "
                "train_cfg; to start again, pass --overwrite"
            )
            return _read_result(folder / work_dir.METRICS_FILE)
        return finish(runner, held_out, progress.validated_at == runner.iter, stand_in)


def _build_runner(cfg: Config) -> Any:
    fitted = deepcopy(cfg)
    said = keep_recipe(fitted, launched(cfg.get("launcher", "none")).size)
    if said and _began_under_version_0_1(cfg):
        fitted, said = cfg, None
    runner = RUNNERS.build(fitted)
    if said:
        runner.logger.info(said)
    if not checkpoint_hooks(runner):
        raise InputError(
            "default_hooks.checkpoint is missing, so the run could not be resumed. For fewer "
            "checkpoints, set its interval and iter_interval to 0"
        )
    for hook in checkpoint_hooks(runner):
        hook.writes_model = False  # `finish` does, together with its scores.
    return runner


def _began_under_version_0_1(cfg: Config) -> bool:
    """Such a run took the config's batch as it stood, and can only go on in that way."""
    found = work_dir.resumed_checkpoint(cfg.work_dir, cfg.get("resume"))
    meta = found and read_model(found).training.get("meta")
    return isinstance(meta, dict) and "labels" not in meta


def _read_result(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}. Delete it, and resume again") from error


def use_mixed_precision(cfg: Config) -> None:
    """bf16 where the hardware has it, and fp16 with loss scaling on older GPUs."""
    on_gpu = get_device() == "cuda" and cfg.get("device") != "cpu"
    scaled = on_gpu and not has_fast_bf16("cuda")
    cfg.optim_wrapper.type = "AmpOptimWrapper" if scaled else "Bf16OptimWrapper"


def scale_learning_rate(cfg: Config) -> None:
    """Scales the learning rate by the total batch size over the one that it was set for."""
    if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
        raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
    cfg.auto_scale_lr.enable = True


def shorten_to_smoke_test(cfg: Config) -> None:
    """A few steps and a short validation, to try a config and its data before a long run."""
    cfg.work_dir = str(runs.work_dir(cfg, "_smoke"))
    cfg.smoke = True
    cfg.train_cfg.max_iters = SMOKE_STEPS
    cfg.default_hooks.logger.interval = 1
    for dataset in runs.datasets(cfg, "val", "test"):
        dataset.max_images = SMOKE_IMAGES


def _choose_final_split(cfg: Config) -> None:
    """Drops validation where the data has no such split, so that the test split is scored once."""
    if runs.has_data(cfg, "val"):
        return
    runs.drop_stage(cfg, "val")
    if not cfg.get("test_dataloader"):
        raise InputError("the config has neither a usable val_dataloader nor a test_dataloader")
    runs.choose_test_split(cfg)


class _Finished(Exception):
    pass


class _Progress(Hook):
    """Keeps an earlier result until this run has its own, and notes the latest validation.

    Args:
        earlier: the checkpoints of a run that this one replaces.
    """

    def __init__(self, folder: Path, earlier: list[Path]) -> None:
        self.folder, self.earlier = folder, earlier
        self.continues = not earlier and bool(work_dir.find_checkpoints(folder))
        self.has_saved = False
        self.validated_at: int | None = None

    def before_train(self, runner: Any) -> None:
        ended = runner.iter >= runner.max_iters or runner.train_loop.stop_training
        if self.continues and ended and work_dir.has_result(self.folder):
            raise _Finished

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        outdates = self.earlier or work_dir.has_result(self.folder)
        if outdates and is_main_process() and not self.has_saved:
            place = work_dir.set_aside(self.folder, self.earlier, runner.timestamp)
            if self.earlier:
                runner.logger.info(f"Until this run ends, the earlier checkpoints are in {place}")
        self.has_saved = True

    def after_val(self, runner: Any) -> None:
        self.validated_at = runner.iter
