"""Real jobs through the scripts in tools/, on gloo over the loopback interface."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from mmsgg.cli import launch
from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.engine.work_dir import find_checkpoints
from mmsgg.modelfile.loading import read_model
from tests.helpers.panoptic import NAME

ROOT = Path(__file__).parents[2]
ENV = {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT), "MASTER_ADDR": "127.0.0.1"}
# torch warns of two loader workers on a machine with one core.
ENV["PYTHONWARNINGS"] = "ignore:This DataLoader will create"
PATIENCE = 300  # Seconds, after which a job counts as hung.
EVERY_STEP = {"default_hooks.checkpoint.iter_interval": 1}
# One task for each node, on this machine.
FAKE_SRUN = """#!/usr/bin/env bash
echo "$@" > "$(dirname "$0")/arguments"
while [[ $1 == --* ]]; do shift; done
export SLURM_JOB_ID=1 SLURM_JOB_NODELIST=nodes
SLURM_NODEID=1 "$@" &
SLURM_NODEID=0 "$@" && wait $!
"""


@contextmanager
def job(script, *arguments, **env):
    command = [str(part) for part in (ROOT / "tools" / script, *arguments)]
    with subprocess.Popen(
        command, env=os.environ | ENV | env, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(script, *arguments, **env):
    with job(script, *arguments, **env) as process:
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 0, errors


def wait_for(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def configured(folder, **overrides):
    """The tiny panoptic config on scenes of which every second one has no relations."""
    write_scenes(folder / "data", train=16, val=5, test=5, stuff=True)
    labels = json.loads((folder / "data/train.json").read_text())
    for image in labels["images"][1::2]:
        image["relations"] = []
    (folder / "data/train.json").write_text(json.dumps(labels))
    data = {
        f"{s}_dataloader.dataset.data_root": str(folder / "data") for s in ("train", "val", "test")
    }
    return load_config(NAME, data | EVERY_STEP | {"train_dataloader.batch_size": 2} | overrides)


def weights(work_dir):
    return read_model(work_dir / "model.safetensors").weights


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """24 steps on two ranks, with loader workers, random flips and random mask points."""
    folder = tmp_path_factory.mktemp("distributed")
    cfg = configured(folder, **{"model.detector.train_cfg.num_points": 64})
    cfg.train_dataloader.update(num_workers=2, persistent_workers=True)
    cfg.train_dataloader.dataset.pipeline.insert(2, {"type": "SceneGraphFlip"})
    cfg.train_cfg.max_epochs = 6
    cfg.randomness.diff_rank_seed = True
    cfg.custom_imports = {"imports": ["tests.helpers.faults"]}
    cfg.custom_hooks = [{"type": "FaultHook"}]
    cfg.dump(folder / "config.py")
    return folder / "config.py"


@pytest.fixture(scope="module")
def unbroken(config):
    finish("dist_train.sh", config, 2, "--work-dir", config.parent / "unbroken")
    return config.parent / "unbroken"


@pytest.mark.slow
def test_two_ranks_give_the_gradients_of_one_although_one_has_no_relations(tmp_path):
    cfg = configured(
        tmp_path, **{"train_cfg.max_iters": 3, "train_dataloader.sampler.shuffle": False}
    )
    cfg.model.detector.backbone.norm_eval = True
    cfg.default_hooks.checkpoint.max_keep_ckpts = -1
    # After the first step, the momentum is that step's gradient.
    cfg.optim_wrapper = {"optimizer": {"type": "SGD", "lr": 1e-4, "momentum": 0.9}}
    cfg.activation_checkpointing = ["detector.backbone", "detector.*.transformer_decoder.layers.*"]
    cfg.dump(tmp_path / "config.py")
    finish("dist_train.sh", tmp_path / "config.py", 2, "--work-dir", tmp_path / "two")
    cfg.train_dataloader.batch_size, cfg.work_dir = 4, str(tmp_path / "one")
    cfg.activation_checkpointing = None
    train(cfg)
    one, two = (
        read_model(tmp_path / run / "iter_1.pth").training["optimizer"]["state"]
        for run in ("one", "two")
    )
    assert len(one) > 100
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_a_job_killed_at_random_moments_resumes_to_the_same_weights(config, unbroken, tmp_path):
    command = "dist_train.sh", config, 2, "--work-dir", tmp_path, "--resume"
    delays = random.Random(0)

    def rank(number):
        return int((tmp_path / f"pid{number}").read_text())

    def after_some_steps(process):
        before = find_checkpoints(tmp_path)[-1]
        wait_for(lambda: find_checkpoints(tmp_path)[-1] != before, process)
        time.sleep(delays.uniform(0, 0.4))

    with job(*command, FAULT="stall") as process:  # Everything at once, during a save.
        wait_for((tmp_path / "stalled").exists, process)
        process.kill()
        for number in 0, 1:
            os.killpg(rank(number), signal.SIGKILL)
    assert list(tmp_path.glob(".partial-*"))

    with job(*command) as process:  # One rank.
        after_some_steps(process)
        os.kill(rank(1), signal.SIGKILL)
        errors = process.communicate(timeout=PATIENCE)[1]
    assert errors.splitlines()[-1].startswith("mmsgg: error: rank 1 was ended by SIGKILL")

    with job(*command) as process:  # The launcher alone, whose ranks must not train on.
        after_some_steps(process)
        process.kill()
        process.communicate(timeout=PATIENCE)
    assert not (tmp_path / "model.safetensors").exists()

    finish(*command)
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)
    assert (tmp_path / "metrics.json").read_text() == (unbroken / "metrics.json").read_text()
    assert not list(tmp_path.glob(".partial-*"))


@pytest.mark.slow
def test_a_failing_rank_ends_the_job_with_its_message(config, tmp_path):
    with job("dist_train.sh", config, 2, "--work-dir", tmp_path, FAULT="error") as process:
        errors = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, errors) == (1, "mmsgg: error: rank 1: picture 7 is damaged\n")


@pytest.mark.slow
def test_two_ranks_score_as_one_and_as_training_did(config, unbroken, tmp_path):
    model, out = unbroken / "model.safetensors", tmp_path / "two.jsonl"
    options = "--split", "val", "--work-dir", tmp_path / "two", "--out", out
    finish("dist_test.sh", config, model, 2, *options)
    (written,) = tmp_path.rglob("metrics.json")
    assert written.read_text() == (unbroken / "metrics.json").read_text()
    one = score(load_config(config, {"work_dir": str(tmp_path)}), model, "val")
    two = json.loads(written.read_text())
    assert two["images"] == len(out.read_text().splitlines()) == 5
    assert (two["ngR@100"], two["PQ"]) == pytest.approx((one["ngR@100"], one["PQ"]), abs=0.1)


@pytest.mark.slow
def test_two_ranks_export_the_best_average_and_score_their_start(config, unbroken, tmp_path):
    cfg = load_config(config, {"work_dir": str(tmp_path), "train_dataloader.num_workers": 0})
    cfg.train_dataloader.persistent_workers = False
    cfg.train_cfg.update(max_epochs=2, val_interval=1)
    cfg.load_from, cfg.auto_scale_lr = str(unbroken / "model.safetensors"), {"base_batch_size": 8}
    cfg.custom_hooks = [{"type": "EMAHook", "momentum": 0.2, "update_buffers": True}]
    cfg.default_hooks.checkpoint.save_best = "PQ"
    cfg.dump(tmp_path / "config.py")
    finish("dist_train.sh", tmp_path / "config.py", 2, "--device", "cpu")
    result, start = (
        json.loads((each / "metrics.json").read_text()) for each in (tmp_path, unbroken)
    )
    assert result["start"]["PQ"] == start["PQ"] and result["chosen"].startswith("best_PQ")
    assert score(cfg, tmp_path / "model.safetensors", "val")["PQ"] == pytest.approx(result["PQ"])
    assert read_model(tmp_path / "iter_8.pth").training["optimizer"]["state"][0]["step"] == 4


@pytest.mark.slow
def test_two_slurm_nodes_train_as_two_local_ranks(config, unbroken, tmp_path):
    for name, text in ("srun", FAKE_SRUN), ("scontrol", "#!/bin/sh\necho 127.0.0.1\n"):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env = {"GPUS": "2", "GPUS_PER_NODE": "1", "MASTER_ADDR": "", "PORT": str(launch._free_port())}
    env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    finish("slurm_train.sh", "gpu", "job", config, tmp_path / "a run", **env)
    assert "--partition=gpu --job-name=job --nodes=2" in (tmp_path / "arguments").read_text()
    torch.testing.assert_close(weights(tmp_path / "a run"), weights(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([NAME], "usage:"),
        ([NAME, "--amp"], "the number of processes must be 1 or more"),
        ([NAME, 2, "--smok-test"], "unrecognized arguments: --smok-test"),
    ],
)
def test_a_mistyped_command_starts_no_ranks(arguments, message):
    with job("dist_train.sh", *arguments) as process:
        errors = process.communicate()[1]
    assert process.returncode and errors.count(message) == 1
