import json
import shutil

import pytest
import torch
from mmengine.runner import Runner

from mmsgg.cli import main
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.errors import NonFiniteError
from mmsgg.modelfile.loading import read_model
from mmsgg.models.losses import DenseFocalLoss
from mmsgg.registry import RUNNERS
from tests.helpers.faults import disk_full_after
from tests.helpers.stored import V1
from tests.helpers.tiny import tiny_config

SHORT = ["--cfg-options", "train_cfg.max_epochs=1", "train_dataloader.batch_size=4"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_scenes(folder, train=8, val=5, test=6)
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    assert run("train", "dsgg_tiny_shapes", "--data", data, "--work-dir", work, *SHORT) == 0
    return work


def test_training_ends_with_a_model_file_and_its_scores(trained):
    scores = json.loads((trained / "metrics.json").read_text())
    assert (scores["protocol"], scores["split"], scores["images"]) == ("vg", "val", 5)
    assert 0 <= scores["R@20"] <= scores["R@100"] <= 100
    model, checkpoint = (
        read_model(trained / "model.safetensors"),
        read_model(trained / "iter_2.pth"),
    )
    assert sum(model.predicate_counts) > 8
    assert all(torch.equal(t, checkpoint.weights[name]) for name, t in model.weights.items())


def test_a_finished_run_is_not_overwritten(trained, data, capsys):
    before = (trained / "model.safetensors").read_bytes()
    assert run("train", "dsgg_tiny_shapes", "--data", data, "--work-dir", trained) == 1
    assert "already holds a run" in capsys.readouterr().err
    assert (trained / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize("task", ["sgdet", "predcls"])
def test_evaluate_scores_written_predictions_as_test_did(trained, data, tmp_path, capsys, task):
    out = tmp_path / "pred.jsonl"
    options = ["--data", data, "--work-dir", tmp_path, "--cfg-options", f"model.task={task}"]
    assert run("test", "dsgg_tiny_shapes", trained / "iter_2.pth", "--out", out, *options) == 0
    (written,) = tmp_path.rglob("metrics.json")
    tested = json.loads(written.read_text())
    capsys.readouterr()
    run(
        "evaluate",
        data / "test.json",
        out,
        "--train",
        data / "train.json",
        "--task",
        task,
        "--json",
    )
    assert tested.pop("split") == "test"
    assert tested.items() <= json.loads(capsys.readouterr().out).items()
    assert tested["task"] == task
    assert task == "sgdet" or tested["ngR@100"] > 0


def test_without_a_validation_split_the_test_split_is_scored(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("val.json"))
    assert (
        run("train", "dsgg_tiny_shapes", "--data", copy, "--work-dir", tmp_path, "--smoke", "--amp")
        == 0
    )
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert (scores["split"], scores["images"]) == ("test", 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cfg-options", "train_cfg.max_epoch=1"], "unknown key 'train_cfg.max_epoch'"),
        (["--cfg-options", "train_cfg.max_epochs"], "KEY=VALUE"),
        (["--data", "nowhere"], "nowhere: no such folder"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, capsys, tmp_path):
    assert run("train", "dsgg_tiny_shapes", "--work-dir", tmp_path, *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model = dict(relation_head=dict(hiden_dims=3))", "mine.py: model cannot be built"),
        ("default_hooks = dict(checkpoint=None)", "could not be resumed"),
        ("test_dataloader = None", "mine.py: the runner cannot be built"),
        ("train_cfg = dict(max_epoch=3)", "unexpected keyword argument 'max_epoch'"),
        ("train_cfg = dict(val_interval=0)", "train_cfg.val_interval must be"),
        ("train_cfg = dict(max_epochs='2')", "train_cfg.max_epochs takes a whole number, not '2'"),
        ("train_cfg = dict(max_epochs='two')", "mine.py: train_cfg.max_epochs takes a whole"),
        ("train_cfg = dict(val_interval=None)", "train_cfg.val_interval takes a whole number"),
        ("optim_wrapper = dict(optimizer=dict(lr='1e-4'))", "optimizer.lr takes a number"),
        ("model = dict(detector=dict(num_queries=[20]))", "num_queries takes a whole number"),
        ("default_hooks = dict(checkpoint=dict(interval='1'))", "interval takes a whole number"),
        ("train_dataloader = dict(dataset=dict(test_mode='False'))", "takes True or False"),
        ("train_dataloader = dict(batch_size=0)", "mine.py: train_dataloader cannot be built"),
        ("optim_wrapper = dict(optimizer=dict(lr=-1))", "mine.py: optim_wrapper cannot be built"),
    ],
)
def test_a_mistake_in_a_config_file_gets_one_message(line, message, data, capsys, tmp_path):
    (tmp_path / "mine.py").write_text(f'_base_ = "dsgg_tiny_shapes"\n{line}')
    assert run("train", tmp_path / "mine.py", "--data", data, "--work-dir", tmp_path / "run") == 1
    (printed,) = capsys.readouterr().err.splitlines()
    assert message in printed


@pytest.mark.parametrize(
    "bug", [lambda: None + 1, lambda: None.shape, lambda: torch.nn.Linear(None, 1)]
)
def test_a_bug_of_ours_keeps_its_traceback(bug, tmp_path, monkeypatch):
    monkeypatch.setattr(DenseFocalLoss, "__init__", lambda *args, **kwargs: bug())
    with pytest.raises((TypeError, AttributeError)):
        train(tiny_config(tmp_path))


def test_a_file_that_is_no_whole_config_is_named(data, capsys):
    assert run("train", data / "train.json") == 1
    assert "train.json is not a whole mmsgg config" in capsys.readouterr().err


def test_a_config_in_the_work_folder_stays_as_it_is(data, tmp_path):
    config, text = tmp_path / "mine.py", '_base_ = "dsgg_tiny_shapes"  # With my notes.\n'
    config.write_text(text)
    assert run("train", config, "--data", data, "--work-dir", tmp_path, *SHORT) == 0
    assert config.read_text() == text
    (resolved,) = tmp_path.glob("*/mine.py")
    assert "DSGGHead" in resolved.read_text()


def test_predictions_never_replace_labels(trained, data, tmp_path, capsys):
    labels = shutil.copy(data / "test.json", tmp_path)
    options = "--data", data, "--work-dir", tmp_path, "--out", labels
    assert run("test", "dsgg_tiny_shapes", trained / "model.safetensors", *options) == 1
    assert "is not replaced" in capsys.readouterr().err
    assert (tmp_path / "test.json").read_bytes() == (data / "test.json").read_bytes()


def test_predictions_are_not_written_under_a_pickles_name(trained, tmp_path, capsys):
    options = "--work-dir", tmp_path, "--out", tmp_path / "res.pkl"
    assert run("test", "dsgg_tiny_shapes", trained / "model.safetensors", *options) == 1
    assert "Name the file res.jsonl" in capsys.readouterr().err


def test_a_full_disk_names_the_predictions_and_spares_the_earlier_ones(trained, data, tmp_path):
    cfg = tiny_config(tmp_path, **{"test_dataloader.dataset.data_root": str(data)})
    earlier = shutil.copy(V1 / "graphs.jsonl", out := tmp_path / "out.jsonl").read_bytes()
    with pytest.raises(OSError, match=r"File too large: .*/out\.jsonl"), disk_full_after(30_000):
        score(cfg, trained / "model.safetensors", out=out)
    assert out.read_bytes() == earlier


def test_testing_says_where_the_config_is_not_the_models_own(trained, data, tmp_path, capsys):
    command = "test", "dsgg_tiny_shapes", trained / "model.safetensors", "--data", data
    assert run(*command, "--work-dir", tmp_path / "same") == 0
    smaller = "test_dataloader.dataset.pipeline.2.scale=(32,32)"
    assert run(*command, "--work-dir", tmp_path / "other", "--cfg-options", smaller) == 0
    printed = capsys.readouterr().out
    assert printed.count("another config") == 1
    assert "another config: pipeline.1.scale was [64, 64], and is [32, 32]" in printed


def test_a_non_finite_loss_stops_training_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    factors, forward = iter([1, 1, 1, 1, torch.inf]), DenseFocalLoss.forward
    monkeypatch.setattr(DenseFocalLoss, "forward", lambda *args: forward(*args) * next(factors))
    with pytest.raises(NonFiniteError, match=r"loss_relation is not finite on image 'train_"):
        train(tiny_config(tmp_path, **{"train_cfg.max_epochs": 3}))
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_3.pth"]
    assert all(t.isfinite().all() for t in read_model(tmp_path / "iter_3.pth").weights.values())


def test_runs_that_start_in_one_second_keep_their_own_logs(tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *args: "now")
    for name in "ab":
        RUNNERS.build(tiny_config(tmp_path / name)).logger.info(f"This is {name}")
    assert all(f"This is {name}" in (tmp_path / name / "now/now.log").read_text() for name in "ab")


def test_mmengines_own_runner_trains_a_config(tmp_path):
    Runner.from_cfg(tiny_config(tmp_path)).train()
    assert read_model(tmp_path / "model.safetensors").vocabulary.entities[0] == "circle"
