"""Every hook, loop and optimiser wrapper of MMEngine and mmdet works, or is refused at once."""

from copy import deepcopy
from importlib.util import find_spec

import pytest
import torch
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from mmsgg import registry
from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from tests.helpers.faults import Crash
from tests.helpers.stored import stored_run

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")
PIPELINE = [{"type": name} for name in ("LoadPicture", "LoadSceneGraph", "PackSceneGraph")]
NO_VALIDATION = dict.fromkeys(["val_dataloader", "val_cfg", "val_evaluator"])
DEFAULT = "DistSamplerSeedHook IterTimerHook LoggerHook ParamSchedulerHook RuntimeInfoHook"
WORKING_HOOKS = {
    "CheckInvalidLossHook": {"interval": 1},
    "CheckpointHook": {"interval": 1, "by_epoch": False, "save_best": ["R@20", "mR@20"]},
    "DetVisualizationHook": {},
    "EMAHook": {"ema_type": "ExpMomentumEMA"},
    "EarlyStoppingHook": {"monitor": "R@20", "rule": "greater"},
    "EmptyCacheHook": {"after_iter": True},
    "NumClassCheckHook": {},
    "PipelineSwitchHook": {"switch_epoch": 1, "switch_pipeline": PIPELINE},
    "ProfilerHook": {"by_epoch": False},
    "SyncBuffersHook": {},
    "SyncNormHook": {},
} | ({"MemoryProfilerHook": {"interval": 1}} if find_spec("memory_profiler") else {})
REFUSED_HOOKS = {
    "GroundingVisualizationHook": "use DrawingHook",
    "MeanTeacherHook": "semi-supervised",
    "MemoryProfilerHook": "is not installed",
    "NPUProfilerHook": "torch_npu",
    "NaiveVisualizationHook": "use DrawingHook",
    "PrepareTTAHook": "lose their relations",
    "RFSearchHook": "rebuilds convolutions",
    "SetEpochInfoHook": "set_epoch",
    "TrackVisualizationHook": "use DrawingHook",
    "YOLOXModeSwitchHook": "YOLOX detector",
}
WORKING = {
    "EpochBasedTrainLoop": {"train_cfg.type": "EpochBasedTrainLoop"},
    "IterBasedTrainLoop": {
        "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 4},
        "train_dataloader.sampler.type": "InfiniteSampler",
    },
    "DefaultOptimWrapperConstructor": {
        "optim_wrapper.constructor": "DefaultOptimWrapperConstructor"
    },
}
REFUSED = {
    "TeacherStudentValLoop": ("val_cfg.type", "semi-supervised"),
    "AmpOptimWrapper": ("optim_wrapper.type", "only available training on gpu"),
    "ApexOptimWrapper": ("optim_wrapper.type", "Apex is not installed"),
    "DeepSpeedOptimWrapper": ("optim_wrapper.type", "FlexibleRunner"),
    "ColossalAIOptimWrapper": ("optim_wrapper.type", "FlexibleRunner"),
    "LearningRateDecayOptimizerConstructor": ("optim_wrapper.constructor", "ConvNeXt"),
}


def config(folder, **overrides):
    """Two epochs of two steps, with a checkpoint after each step."""
    cfg = stored_run(folder, **{"train_cfg.max_epochs": 2, "train_cfg.val_interval": 1})
    cfg.default_hooks.checkpoint.update(iter_interval=1, max_keep_ckpts=-1)
    cfg.test_dataloader, cfg.test_evaluator, cfg.test_cfg = (
        cfg.val_dataloader,
        cfg.val_evaluator,
        {},
    )
    cfg.merge_from_dict(deepcopy(overrides))
    return cfg


def assert_works(folder, **overrides):
    """It trains, `test` repeats its score, and a resumed run ends with the same weights."""
    whole, rest = folder / "whole", folder / "rest"
    result = train(config(whole, **overrides))
    tested = score(config(whole, **overrides), whole / "model.safetensors")
    assert tested.items() <= result.items()
    train(config(rest, **overrides, resume=str(whole / "iter_1.pth")))
    weights = (read_model(each / "model.safetensors").weights for each in (whole, rest))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def assert_refused(folder, reason, hooks=(), **overrides):
    with pytest.raises(InputError, match=reason):
        train(config(folder, custom_hooks=[*hooks, {"type": "CrashHook", "step": 0}], **overrides))


def test_no_registered_part_is_left_out():
    names = set()
    for name in "HOOKS", "LOOPS", "OPTIM_WRAPPERS", "OPTIM_WRAPPER_CONSTRUCTORS":
        parent = getattr(registry, name)
        while (parent := parent.parent) is not None:
            parent.import_from_location()
            names |= set(parent.module_dict)
    shipped = {*DEFAULT.split(), "ValLoop", "TestLoop", "OptimWrapper"}
    assert names <= {*shipped, *WORKING_HOOKS, *REFUSED_HOOKS, *WORKING, *REFUSED}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKING_HOOKS)
def test_a_hook_works(name, tmp_path):
    assert_works(tmp_path, custom_hooks=[{"type": name, **WORKING_HOOKS[name]}])


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKING)
def test_a_loop_or_a_constructor_works(name, tmp_path):
    assert_works(tmp_path, **WORKING[name])


@pytest.mark.parametrize("name", sorted(REFUSED_HOOKS.keys() - WORKING_HOOKS.keys()))
def test_a_hook_is_refused(name, tmp_path):
    assert_refused(tmp_path, REFUSED_HOOKS[name], [{"type": name}])


@pytest.mark.skipif(torch.cuda.is_available(), reason="mixed precision works on a GPU")
@pytest.mark.parametrize("name", REFUSED)
def test_a_loop_or_an_optimiser_part_is_refused(name, tmp_path):
    key, reason = REFUSED[name]
    assert_refused(tmp_path, reason, **{key: name})


class OwnCheckpointHook(CheckpointHook):
    pass


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        ({"type": "CheckpointHook", "save_best": "R@25"}, "no score 'R@25'; did you mean"),
        ({"type": "CheckpointHook", "out_dir": "elsewhere"}, "pass --work-dir"),
        ({"type": "CheckpointHook", "save_bets": "R@20"}, "no option 'save_bets'"),
        ({"type": "EarlyStoppingHook", "monitor": "coco/bbox_mAP"}, "it gives R@20, R@50"),
        ({"type": "EMAHook", "priority": "LOWEST"}, "higher priority"),
        ({"type": "DetVisualizationHook", "draw": True}, "use DrawingHook"),
        ({"type": OwnCheckpointHook}, "derive it from mmsgg.engine.SafeCheckpointHook"),
    ],
)
def test_an_option_that_cannot_work_is_refused(hook, reason, tmp_path):
    assert_refused(tmp_path, reason, [hook])


def test_early_stopping_by_the_test_split_is_refused(tmp_path):
    hook = {"type": "EarlyStoppingHook", "monitor": "R@20", "rule": "greater"}
    assert_refused(tmp_path, "needs a validation split", [hook], **NO_VALIDATION)


def test_the_stock_checkpoint_hook_resumes_under_its_own_names(tmp_path):
    stock = {
        "default_hooks.checkpoint": {"_delete_": True, "type": "CheckpointHook", "interval": 1}
    }
    with pytest.raises(Crash):
        train(config(tmp_path, **stock, custom_hooks=[{"type": "CrashHook", "step": 3}]))
    train(config(tmp_path, **stock, custom_hooks=[{"type": "CrashHook", "step": 0}], resume=True))
    assert sorted(path.name for path in tmp_path.glob("*.pth")) == ["epoch_1.pth", "epoch_2.pth"]


def test_a_checkpoint_that_a_users_hook_saves_is_a_model(tmp_path):
    class Saving(Hook):
        def after_train(self, runner):
            runner.save_checkpoint(runner.work_dir, "mine.pth")

    runner = registry.RUNNERS.build(config(tmp_path))
    runner.register_hook(Saving())
    runner.train()
    assert read_model(tmp_path / "mine.pth").build().vocabulary.entities[0] == "cup"


def test_mmengines_own_runner_saves_the_average(tmp_path):
    sizes = {"model.num_classes": 3, "model.num_predicates": 3}
    runner = Runner.from_cfg(config(tmp_path, **sizes, custom_hooks=[{"type": "EMAHook"}]))
    trained = runner.train().state_dict()
    saved, last = (
        read_model(tmp_path / name).weights for name in ("model.safetensors", "iter_4.pth")
    )
    torch.testing.assert_close(saved, last, rtol=0, atol=0)
    assert any(not torch.equal(saved[name], trained[name]) for name in saved)
