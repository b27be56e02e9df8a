import shutil
import subprocess
import sys
from copy import deepcopy

import pytest
import torch

from mmsgg.datasets import SceneGraphDataset
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.training import shorten_to_smoke_test, train
from mmsgg.engine.work_dir import find_checkpoints
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from tests.helpers.faults import Crash, disk_full_after
from tests.helpers.panoptic import NAME
from tests.helpers.stored import stored_run
from tests.helpers.tiny import tiny_config

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")


def config(work_dir, name="dsgg_tiny_shapes", **overrides):
    """Two epochs of three steps, with random flips, and a checkpoint after every step."""
    options = {
        "train_dataloader.dataset.sizes": (6, 2, 2),
        "train_dataloader.batch_size": 2,
        "train_cfg.max_epochs": 2,
        "train_cfg.val_interval": 1,
        "default_hooks.checkpoint.iter_interval": 1,
        "default_hooks.checkpoint.max_keep_ckpts": -1,
    }
    cfg = tiny_config(work_dir, name, **options | overrides)
    cfg.param_scheduler.append({"type": "MultiStepLR", "milestones": [1]})
    cfg.train_dataloader.dataset.pipeline.insert(2, {"type": "SceneGraphFlip"})
    return cfg


def crash(cfg, step):
    with pytest.raises(Crash):
        train(changed(cfg, custom_hooks=[{"type": "CrashHook", "step": step}]))


def changed(cfg, **values):
    cfg = deepcopy(cfg)
    cfg.merge_from_dict(values)
    return cfg


def assert_same_weights(first, second):
    weights = (read_model(folder / "model.safetensors").weights for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(config(folder))
    return folder


@pytest.mark.parametrize(("step", "workers"), [(1, 2), (3, 0), (6, 0)])
def test_resuming_is_exact_in_mid_epoch_and_at_its_end(unbroken, tmp_path, step, workers):
    shutil.copy(unbroken / f"iter_{step}.pth", tmp_path)
    loader = {"num_workers": workers, "persistent_workers": bool(workers)}
    train(changed(config(tmp_path), resume=True, train_dataloader=loader))
    assert_same_weights(unbroken, tmp_path)


def test_resuming_loads_no_sample_twice_and_no_starting_weights(unbroken, tmp_path, monkeypatch):
    loaded, load = [], SceneGraphDataset._load
    monkeypatch.setattr(
        SceneGraphDataset, "_load", lambda self, *a: loaded.append(self.split) or load(self, *a)
    )
    cfg = changed(config(tmp_path), resume=str(unbroken / "iter_5.pth"))
    cfg.model.pretrained = {"type": "MMDetMask2Former", "checkpoint": "gone.pth"}
    train(cfg)
    assert loaded == ["train"] * 2 + ["val"] * 4
    assert_same_weights(unbroken, tmp_path)


def test_checkpoints_wait_for_accumulated_gradients(tmp_path):
    options = {"optim_wrapper.accumulative_counts": 2, "model.detector.train_cfg.num_points": 32}
    train(config(tmp_path / "whole", NAME, **options))
    cfg = config(tmp_path / "broken", NAME, **options)
    crash(cfg, 3)
    assert [path.name for path in find_checkpoints(tmp_path / "broken")] == ["iter_2.pth"]
    train(changed(cfg, resume=True))
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_sampler_that_cannot_skip_is_replayed(tmp_path):
    cfg = config(tmp_path / "whole", **{"train_cfg.max_epochs": 1})
    cfg.train_dataloader.sampler.type = "DefaultSampler"
    del cfg.train_dataloader.dataset.pipeline[2]
    train(cfg)
    train(changed(cfg, work_dir=str(tmp_path / "rest"), resume=str(tmp_path / "whole/iter_1.pth")))
    assert_same_weights(tmp_path / "whole", tmp_path / "rest")


def test_parameter_groups_and_a_plateau_scheduler_resume_too(tmp_path):
    groups = {"custom_keys": {"detector.backbone": {"lr_mult": 0.1}}}
    cfg = stored_run(tmp_path / "whole", **{"optim_wrapper.paramwise_cfg": groups})
    cfg.train_cfg.update(max_epochs=3, val_interval=1)
    cfg.default_hooks.checkpoint.iter_interval = 3
    cfg.param_scheduler.append({"type": "ReduceOnPlateauLR", "monitor": "R@20", "patience": 0})
    train(cfg)
    train(changed(cfg, work_dir=str(tmp_path / "rest"), resume=str(tmp_path / "whole/iter_3.pth")))
    assert_same_weights(tmp_path / "whole", tmp_path / "rest")


def test_a_lengthened_run_follows_the_longer_schedule(unbroken, tmp_path):
    train(config(tmp_path, **{"train_cfg.max_epochs": 1}))
    train(changed(config(tmp_path), resume=True))
    rates = [
        read_model(folder / "iter_4.pth").training["optimizer"]["param_groups"][0]["lr"]
        for folder in (unbroken, tmp_path)
    ]
    assert rates[0] == rates[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_dataloader.batch_size": 3}, "the batch size was 2, and is now 3"),
        ({"randomness.seed": 1}, "randomness.seed was 0, and is now 1"),
        ({"optim_wrapper.optimizer.lr": 1.0}, "optim_wrapper.optimizer was"),
        (None, "--smoke was False"),
    ],
)
def test_another_runs_settings_are_refused(unbroken, change, message):
    before = (unbroken / "model.safetensors").read_bytes()
    cfg = changed(config(unbroken, **change or {}), resume=True)
    if change is None:
        shorten_to_smoke_test(cfg)
    with pytest.raises(InputError, match=f"iter_6.pth cannot be resumed: {message}"):
        train(cfg)
    assert (unbroken / "model.safetensors").read_bytes() == before


def test_an_earlier_checkpoint_does_not_write_over_later_ones(unbroken):
    with pytest.raises(InputError, match=r"already holds a run.*another --work-dir"):
        train(changed(config(unbroken), resume=str(unbroken / "iter_2.pth")))


def test_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    last = shutil.copy(unbroken / "iter_4.pth", tmp_path / "iter_4.pth")
    cfg = changed(config(tmp_path, **{"default_hooks.checkpoint.max_keep_ckpts": 1}), resume=True)
    with (
        pytest.raises(OSError, match=r"iter_5\.pth cannot be written: File too large"),
        disk_full_after(last.stat().st_size // 2),
    ):
        train(cfg)
    assert list(tmp_path.glob("*.pth")) == [last]
    train(cfg)
    assert_same_weights(unbroken, tmp_path)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_6.pth"]


def test_a_folder_in_use_is_refused(tmp_path):
    hold = "from fcntl import *; lockf(f := open('.lock', 'w'), LOCK_EX); print(); input()"
    command = [sys.executable, "-uc", hold]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match="another run is training in"):
            train(config(tmp_path))
        other.communicate(b"\n")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_damaged_held_out_picture_is_found_before_the_first_step(tmp_path, workers):
    write_scenes(tmp_path / "data", train=2, val=3, test=0)
    (tmp_path / "data/images/val_00002.png").write_bytes(b"damaged")
    cfg = config(
        tmp_path, **{"val_dataloader.batch_size": 1, "val_dataloader.num_workers": workers}
    )
    cfg.val_dataloader.dataset.data_root = str(tmp_path / "data")
    cfg.custom_hooks = [{"type": "CrashHook", "step": 0}]
    with pytest.raises(InputError, match=r"val_00002\.png") as caught:
        train(cfg)
    assert "Traceback" not in str(caught.value)


def test_a_metric_that_does_not_fit_the_model_is_found_before_the_first_step(tmp_path):
    cfg = config(tmp_path, **{"val_evaluator.protocol": "psg"})
    cfg.custom_hooks = [{"type": "CrashHook", "step": 0}]
    with pytest.raises(InputError, match="mask"):
        train(cfg)
