"""MMEngine's and mmdet's own hooks: what each needs here, and why some cannot work."""

from typing import Any

from mmengine.dist import broadcast
from mmengine.hooks import CheckpointHook, EarlyStoppingHook, EMAHook, Hook, ProfilerHook
from mmengine.runner import get_priority

from mmsgg.engine.hooks.checkpoint import SafeCheckpointHook, StockCheckpointHook, checkpoint_hooks
from mmsgg.errors import InputError
from mmsgg.registry import HOOKS

# Testing leaves these out. A model file already holds the averaged weights, if its run had any.
_FOR_TRAINING = (CheckpointHook, EarlyStoppingHook, EMAHook, ProfilerHook)
_DRAWS = "it cannot draw scene graphs; use DrawingHook"
_PAIRED = "it needs a semi-supervised detector, with a teacher and a student"
_FLEXIBLE = "it needs MMEngine's FlexibleRunner, which mmsgg does not use"
REFUSED = {
    "ColossalAIOptimWrapper": _FLEXIBLE,
    "DeepSpeedOptimWrapper": _FLEXIBLE,
    "LearningRateDecayOptimizerConstructor": (
        "it is for mmdet's ConvNeXt detectors; use paramwise_cfg.custom_keys with lr_mult"
    ),
    "GroundingVisualizationHook": _DRAWS,
    "NaiveVisualizationHook": _DRAWS,
    "TrackVisualizationHook": _DRAWS,
    "MeanTeacherHook": f"{_PAIRED}; EMAHook averages one model's weights",
    "TeacherStudentValLoop": _PAIRED,
    "PrepareTTAHook": "mmdet's test-time augmentation merges boxes, and would lose their relations",
    "RFSearchHook": "it rebuilds convolutions, so the model file's config would not fit them",
    "SetEpochInfoHook": "it is for detectors that have a set_epoch method",
    "YOLOXModeSwitchHook": "it needs a YOLOX detector",
}


def refuse_unfit(part: Any) -> None:
    """Raises for the config of a hook, a loop or an optimiser wrapper that cannot work here."""
    for key in ("type", "constructor") if isinstance(part, dict) else ():
        name = str(part.get(key)).rpartition(".")[2]
        draws = name == "DetVisualizationHook" and part.get("draw")
        if reason := _DRAWS if draws else REFUSED.get(name):
            raise InputError(f"{name} cannot be used: {reason}")


def fitted(hook: Any, trains: bool) -> Any:
    """What to register for a hook or its config: itself, another config, or None."""
    refuse_unfit(hook)
    kind = hook.get("type") if isinstance(hook, dict) else type(hook)
    kind = HOOKS.get(kind) if isinstance(kind, str) else kind
    if not isinstance(kind, type):
        return hook
    if not trains and issubclass(kind, _FOR_TRAINING):
        return None
    if kind is CheckpointHook and isinstance(hook, dict):
        return {**hook, "type": StockCheckpointHook}
    if issubclass(kind, CheckpointHook) and not issubclass(kind, SafeCheckpointHook):
        raise InputError(
            f"{kind.__name__} would write checkpoints that cannot be resumed; derive it from "
            "mmsgg.engine.SafeCheckpointHook"
        )
    return hook


class AveragedBuffersHook(Hook):
    """Gives `EMAHook` the buffers that it misses, so that it scores what checkpoints hold."""

    priority = "HIGH"

    def before_train(self, runner: Any) -> None:
        saving = min(
            (get_priority(hook.priority) for hook in checkpoint_hooks(runner)), default=101
        )
        if any(get_priority(hook.priority) >= saving for hook in _averaging(runner)):
            raise InputError("EMAHook needs a higher priority than the checkpoint hook")

    def before_val(self, runner: Any) -> None:
        for hook in _averaging(runner):
            stored = hook.src_model.state_dict()
            for name, buffer in hook.ema_model.module.named_buffers():
                if name not in stored:  # It is swapped in for validation, but never updated.
                    buffer.copy_(hook.src_model.get_buffer(name))
                elif buffer.is_floating_point():  # The first rank's are those that get saved.
                    broadcast(buffer.data)

    before_test = before_val


def _averaging(runner: Any) -> list[EMAHook]:
    return [hook for hook in runner.hooks if isinstance(hook, EMAHook)]
