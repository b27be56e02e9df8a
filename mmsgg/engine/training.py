"""Training, from a config to a model file and its score."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from mmsgg.engine import runs
from mmsgg.engine.hooks.checkpoint import MODEL_FILE, SafeCheckpointHook
from mmsgg.engine.hooks.sanity_check import RehearsalHook
from mmsgg.engine.work_dir import find_checkpoints, locked
from mmsgg.errors import InputError
from mmsgg.models.accelerate.precision import has_fast_bf16
from mmsgg.registry import RUNNERS

SMOKE_STEPS = 3
SMOKE_IMAGES = 4


def train(cfg: Config, overwrite: bool = False) -> dict[str, Any]:
    """Trains, and writes model.safetensors and metrics.json into `cfg.work_dir`.

    The score, which is also returned, is that of the last weights on the validation split or,
    where the data has none, on the test split. No checkpoint is ever chosen by it.

    Args:
        overwrite: replace a run that the folder already holds, which is otherwise an error.
    """
    cfg = runs.with_shared_holdout(cfg)
    cfg.work_dir = str(runs.work_dir(cfg))
    _choose_final_split(cfg)
    _count_accumulated_steps(cfg)
    with locked(Path(cfg.work_dir), cfg.get("launcher", "none")):
        earlier = _files_to_replace(Path(cfg.work_dir), cfg.get("resume"), overwrite)
        runner = RUNNERS.build(cfg)
        if not any(isinstance(hook, SafeCheckpointHook) for hook in runner.hooks):
            raise InputError(
                "default_hooks.checkpoint must be a SafeCheckpointHook, or the run would end with "
                "no model file. For fewer checkpoints, set its interval and iter_interval to 0"
            )
        final = runner.val_loop or runner.test_loop
        runner.register_hook(RehearsalHook(final), "LOWEST")
        if is_main_process():
            runner.register_hook(_Replacing(earlier), "HIGHEST")
        runner.train()
        if not runs.last_result(final):
            final.run()
        result = runs.last_result(final)
        runs.write_result(Path(runner.work_dir, runs.METRICS_FILE), result)
    return result


def use_mixed_precision(cfg: Config) -> None:
    """bf16 where the hardware has it, and fp16 with loss scaling on older GPUs."""
    scaled = get_device() == "cuda" and not has_fast_bf16("cuda")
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
    for dataset in runs.datasets(cfg)[1:]:
        dataset.max_images = SMOKE_IMAGES


def _files_to_replace(work_dir: Path, resume: bool | str | None, overwrite: bool) -> list[Path]:
    """What the folder holds of a run that this one does not continue."""
    checkpoints = find_checkpoints(work_dir)
    # Going on from any checkpoint but the latest would write over the run's later results.
    named = Path(resume).resolve() if isinstance(resume, str) else None
    if resume and checkpoints and named in (None, checkpoints[-1].resolve()):
        return []
    results = [work_dir / name for name in (MODEL_FILE, runs.METRICS_FILE, "last_checkpoint")]
    earlier = [*checkpoints, *filter(Path.exists, results)]
    if earlier and not overwrite:
        advice = "Pass --resume to go on from its checkpoint, --overwrite to replace it, or"
        advice = advice if checkpoints else "It has no checkpoint: pass --overwrite alone, or"
        advice = f"To resume from {resume}, pass" if named else advice
        raise InputError(f"{work_dir} already holds a run. {advice} another --work-dir")
    return earlier


def _choose_final_split(cfg: Config) -> None:
    """Drops validation where the data has no such split, so that the test split is scored once."""
    if cfg.get("val_dataloader"):
        dataset = cfg.val_dataloader.dataset
        if runs.has_split(dataset, dataset.split):
            return
        runs.drop_stage(cfg, "val")
    if not cfg.get("test_dataloader"):
        raise InputError("the config has neither a usable val_dataloader nor a test_dataloader")
    runs.choose_test_split(cfg)


def _count_accumulated_steps(cfg: Config) -> None:
    """MMEngine scales the learning rate by one step's batch, however many steps an update takes."""
    if "base_batch_size" in (cfg.get("auto_scale_lr") or {}) and cfg.auto_scale_lr.get("enable"):
        cfg.auto_scale_lr.base_batch_size /= cfg.optim_wrapper.get("accumulative_counts", 1)


class _Replacing(Hook):
    """Removes an earlier run only once the new one has shown that it can take a step."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def after_train_iter(self, runner: Any, **kwargs: Any) -> None:
        while self.files:
            self.files.pop().unlink(missing_ok=True)
