"""The model file is the weights that metrics.json scored, and no run loses an earlier one."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image

from mmsgg import SceneGraphInferencer, formats
from mmsgg.cli import main
from mmsgg.engine.result import describe_choice
from mmsgg.engine.testing import score
from mmsgg.engine.threshold import SHOWN, judge_shown, least_shown
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Relation, SceneGraph
from mmsgg.modelfile.loading import read_model
from mmsgg.registry import HOOKS
from tests.helpers.faults import Crash
from tests.helpers.stored import CHECKPOINT, MODEL, V1, stored_run

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")
CASES = Path(__file__).parent / "cases"
EMA = {"type": "EMAHook", "momentum": 0.3, "update_buffers": True}


@HOOKS.register_module(force=True)
class RuinHook(Hook):
    """Shrinks every box to nothing once this many steps are done."""

    def __init__(self, steps):
        self.steps = steps

    def after_train_iter(self, runner, **kwargs):
        if runner.iter + 1 >= self.steps:
            runner.model.detector.bbox_head.fc_reg.bias.data.fill_(-99)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The stored run's images. Validation has the two that its model has learnt."""
    folder = shutil.copytree(V1, tmp_path_factory.mktemp("result") / "data")
    labels = json.loads((folder / "train.json").read_bytes())
    for image in labels["images"]:
        copy = folder / "images" / f"copy_{image['file_name']}"
        with Image.open(folder / "images" / image["file_name"]) as pixels:
            pixels.point(lambda value: value + 1).save(copy)
        image["file_name"] = copy.name
    for split in "val", "test":
        (folder / f"{split}.json").write_text(json.dumps(labels))
    return folder


def short(folder, data, epochs=2, hooks=(), **overrides):
    """Epochs of two steps, each with a validation and a checkpoint."""
    cfg = stored_run(folder, data, custom_hooks=list(hooks))
    cfg.train_cfg.update(max_epochs=epochs, val_interval=1)
    cfg.default_hooks.checkpoint.interval = 1
    cfg.optim_wrapper.optimizer.lr = 1e-4
    cfg.test_dataloader, cfg.test_evaluator, cfg.test_cfg = (
        cfg.val_dataloader,
        cfg.val_evaluator,
        {},
    )
    cfg.merge_from_dict({"test_dataloader.dataset.split": "test"} | overrides)
    return cfg


def crash_at(step):
    return {"type": "CrashHook", "step": step}


def weights(path):
    return read_model(path / "model.safetensors" if path.is_dir() else path).weights


def assert_same(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def without_validation(data, folder):
    return shutil.copytree(data, folder, ignore=shutil.ignore_patterns("val.json"))


@pytest.mark.parametrize("update_buffers", [True, False])
def test_the_average_is_scored_saved_tested_and_resumed(data, tmp_path, update_buffers):
    def config(name, *hooks, **overrides):
        hooks = EMA | {"update_buffers": update_buffers}, *hooks
        overrides["val_evaluator.out_file"] = str(tmp_path / f"{name}.jsonl")
        return short(tmp_path / name, data, hooks=hooks, **overrides)

    train(config("whole"))
    for file in "model.safetensors", "iter_4.pth":
        score(config("test"), tmp_path / "whole" / file, "val", tmp_path / "tested.jsonl")
        assert (tmp_path / "tested.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()
    raw = read_model(tmp_path / "whole/iter_4.pth").training["ema_state_dict"]
    name = "relation_head.classifier.layers.1.weight"
    assert not torch.equal(raw[f"module.{name}"], weights(tmp_path / "whole")[name])
    train(config("rest", resume=str(tmp_path / "whole/iter_2.pth")))
    assert_same(tmp_path / "whole", tmp_path / "rest")


def test_the_best_weights_become_the_model_although_the_run_was_broken(data, tmp_path):
    def config(*hooks, **overrides):
        overrides |= {"default_hooks.checkpoint.save_best": "R@20", "load_from": str(MODEL)}
        return short(tmp_path, data, 3, [{"type": "RuinHook", "steps": 3}, *hooks], **overrides)

    with pytest.raises(Crash):
        train(config(crash_at(5)))
    result = train(config(resume=True))
    (best,) = tmp_path.glob("best_*")
    assert result["chosen"] == best.name == "best_R@20_epoch_1.pth"
    assert_same(best, tmp_path)
    assert score(config(), best, "val")["R@20"] == result["R@20"] == result["start"]["R@20"] > 0
    assert score(config(), tmp_path / "iter_6.pth", "val")["R@20"] == 0


def test_early_stopping_keeps_its_count_when_it_is_resumed(data, tmp_path):
    stopper = {"type": "EarlyStoppingHook", "monitor": "R@20", "rule": "greater", "patience": 2}
    hooks = [stopper | {"min_delta": 200}]
    with pytest.raises(Crash):
        train(short(tmp_path, data, 9, [*hooks, crash_at(4)]))
    for _ in range(2):
        train(short(tmp_path, data, 9, hooks, resume=True))
        assert (tmp_path / "last_checkpoint").read_text().endswith("iter_6.pth")


def test_nothing_is_chosen_by_the_test_split(data, tmp_path):
    options = {"default_hooks.checkpoint.save_best": "R@20", "load_from": str(MODEL)}
    hooks = [{"type": "RuinHook", "steps": 3}]
    result = train(
        short(tmp_path, data, 2, hooks, **options, **{"val_dataloader.dataset.split": "test"})
    )
    assert result["start"]["R@20"] > result["R@20"] == 0
    assert "chosen" not in result and not list(tmp_path.glob("best_*"))


def test_a_run_that_ruins_its_start_hands_that_back(data, tmp_path):
    cfg = short(tmp_path, data, 1, [{"type": "RuinHook", "steps": 1}], load_from=str(MODEL))
    result = train(cfg)
    assert result == json.loads((tmp_path / "metrics.json").read_bytes())
    assert (result["chosen"], result["trained"]["R@100"]) == ("start", 0)
    assert result["R@100"] == result["start"]["R@100"] == score(cfg, MODEL, "val")["R@100"] > 0
    assert_same(tmp_path, MODEL)
    assert "holds the starting weights" in describe_choice(result)


def test_a_run_that_keeps_up_with_its_start_is_kept(data, tmp_path):
    result = train(short(tmp_path, data, 1, load_from=str(MODEL)))
    assert "chosen" not in result and result["start"]["model"] == str(MODEL)
    assert_same(tmp_path, tmp_path / "iter_2.pth")
    assert describe_choice(result).splitlines()[2].split()[:2] == [
        "Trained",
        f"{result['R@20']:.2f}",
    ]


def test_overwriting_keeps_the_earlier_run_until_the_new_one_is_whole(data, tmp_path):
    train(short(tmp_path, data, 3))
    results = {
        name: (tmp_path / name).read_bytes() for name in ("model.safetensors", "metrics.json")
    }
    start = str(tmp_path / "iter_6.pth")
    with pytest.raises(Crash):
        train(short(tmp_path, data, 2, [crash_at(3)], load_from=start), overwrite=True)
    assert all((tmp_path / name).read_bytes() == content for name, content in results.items())
    assert len(list(tmp_path.rglob("iter_6.pth"))) == 1
    assert train(short(tmp_path, data, load_from=start, resume=True))["start"]["model"] == start
    assert sorted(path.name for path in tmp_path.rglob("*.pth")) == ["iter_2.pth", "iter_4.pth"]
    assert_same(tmp_path, tmp_path / "iter_4.pth")


def test_overwriting_spares_files_that_are_not_ours(data, tmp_path):
    (tmp_path / "metrics.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match=r"metrics\.json: it exists and mmsgg did not write it"):
        train(short(tmp_path, data), overwrite=True)


def test_a_finished_run_says_so_and_changed_labels_are_refused(data, tmp_path, capsys):
    data, run = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    result = train(short(run, data, 1))
    written = (run / "model.safetensors").stat().st_ino
    assert train(short(run, data, 1, resume=True)) == result
    assert "already finished, after 2 steps" in capsys.readouterr().out
    assert (run / "model.safetensors").stat().st_ino == written
    for split, name in ("val", "validation"), ("train", "training"):
        labels = json.loads((data / f"{split}.json").read_bytes())
        labels["images"][0]["entities"][0]["bbox"][0] += 1
        (data / f"{split}.json").write_text(json.dumps(labels))
        with pytest.raises(InputError, match=f"the {name} labels have changed"):
            train(short(run, data, resume=True))


def test_a_checkpoint_of_version_1_notices_other_relations(tmp_path):
    data = shutil.copytree(V1, tmp_path / "data")
    labels = json.loads((data / "train.json").read_bytes())
    labels["images"][1]["relations"].pop(0)
    (data / "train.json").write_text(json.dumps(labels))
    with pytest.raises(InputError, match="the training labels have changed"):
        train(stored_run(tmp_path / "run", data, resume=str(CHECKPOINT)))


def test_the_threshold_is_stored_and_owes_nothing_to_the_test_split(data, tmp_path, capsys):
    def stored(name, data, **overrides):
        train(short(tmp_path / name, data, 1, load_from=str(MODEL), **overrides))
        return read_model(tmp_path / name / "model.safetensors").config.model.decoder.least_shown

    assert 0 < stored("validated", data) < 0.5
    score(short(tmp_path, data), tmp_path / "validated/model.safetensors")
    assert "another config" not in capsys.readouterr().out
    assert stored("stated", data, **{"model.decoder.least_shown": 0.9}) == 0.9
    other = without_validation(data, tmp_path / "other")
    shutil.copy(V1 / "val.json", other / "test.json")
    assert stored("a", other) == stored("b", without_validation(data, tmp_path / "same")) > 0


def test_a_model_is_not_scored_on_a_benchmark_split_that_it_has_learnt(data, tmp_path, monkeypatch):
    train(
        short(
            tmp_path / "a",
            data,
            1,
            **{
                "train_dataloader.dataset.split": "test",
                "val_dataloader.dataset.data_root": str(V1),
                "test_dataloader.dataset.data_root": str(V1),
            },
        )
    )
    start = str(tmp_path / "a/model.safetensors")
    train(short(tmp_path / "b", data, 1, load_from=start))
    train(short(tmp_path / "c", data, resume=str(tmp_path / "b/iter_2.pth")))
    assert read_model(tmp_path / "c/model.safetensors").learnt_from == ("data test", "data train")
    read = formats.read

    def read_as_published(*args, **kwargs):
        labels = read(*args, **kwargs)
        labels.published = True
        return labels

    monkeypatch.setattr(formats, "read", read_as_published)
    with pytest.raises(InputError, match="learnt from data test"):
        score(short(tmp_path, data), tmp_path / "c/model.safetensors")


def test_only_the_best_predicate_of_a_pair_counts_as_shown():
    entities = [Entity("cup", (0, 0, 5, 5), 1.0), Entity("table", (5, 5, 9, 9), 1.0)]
    truth = SceneGraph(entities=entities, relations=[Relation(0, 1, "on"), Relation(1, 0, "under")])
    guesses = [Relation(0, 1, "on", 0.9), Relation(1, 0, "on", 0.5), Relation(1, 0, "under", 0.4)]
    shown = judge_shown(truth, SceneGraph(entities=entities, relations=guesses), "vg")
    assert shown.tolist() == [[0.9, 1], [0.5, 0]]


@pytest.mark.parametrize(
    ("hits", "misses", "expected"),
    [
        (np.arange(1, 100) / 100, [0.3] * 9, 0.05),
        (np.arange(1, 100) / 100, [0.01, 0.02, 0.9], 0.02),
        ([0.5], [0.4], 0.05),
        ([], [0.4], 0),
        ([], [], 0),
    ],
)
def test_the_threshold_hides_few_hits(hits, misses, expected):
    shown = np.array([(x, 1) for x in hits] + [(x, 0) for x in misses]).reshape(-1, 2)
    assert least_shown([(SimpleNamespace(parts={SHOWN: shown}),)]) == expected


def run_case(command, name, folder, *arguments):
    options = "--data", CASES / "tiny-data", "--work-dir", folder
    assert main([str(each) for each in (command, CASES / name, *arguments, *options)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "last"), [("ema.py", 192), ("slow_ema.py", 96)])
def test_testing_repeats_the_score_of_a_users_averaged_run(name, last, tmp_path):
    run_case("train", name, tmp_path)
    trained = json.loads((tmp_path / "metrics.json").read_bytes())
    assert name == "slow_ema.py" or trained["R@20"] >= 50
    for file in "model.safetensors", f"iter_{last}.pth":
        run_case("test", name, tmp_path / "tested" / file, tmp_path / file)
        (scores,) = (tmp_path / "tested" / file).rglob("metrics.json")
        assert json.loads(scores.read_bytes()) == trained


@pytest.mark.slow
@pytest.mark.parametrize("name", ["auto.py", "key.py", "extra_hook.py"])
def test_a_users_best_checkpoint_predicts(name, tmp_path):
    run_case("train", name, tmp_path)
    infer = SceneGraphInferencer(tmp_path / "best_R@20_epoch_1.pth", "cpu")
    (graph,) = infer(CASES / "tiny-data/images/val0.png", top_k=3)
    assert len(graph.relations) == 3
    run_case("test", name, tmp_path, tmp_path / "model.safetensors")
