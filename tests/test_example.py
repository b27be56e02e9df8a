"""The example method, which lives outside the package and is loaded with --import."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.cli.own_code import import_own_code
from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.dataset import cached_scenes
from mmsgg.engine.training import train
from tests.helpers import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"
HEAD, CONFIG = str(EXAMPLES / "distance_head.py"), str(EXAMPLES / "distance_tiny_shapes.py")


@pytest.fixture(scope="module")
def scenes():
    return cached_scenes(*tiny.SIZES)


@pytest.fixture(scope="module")
def model(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("example")
    places = ["--data", str(scenes), "--work-dir", str(folder)]
    assert main(["train", CONFIG, "--import", HEAD, "--smoke", *places]) == 0
    return str(folder / "model.safetensors")


def test_the_head_and_its_config_take_at_most_80_lines():
    assert sum(len(Path(file).read_text().splitlines()) for file in (HEAD, CONFIG)) <= 80


def test_mmengine_alone_reads_the_config_and_we_read_a_copy_of_it(tmp_path):
    copied = load_config(shutil.copy(CONFIG, tmp_path))
    assert Config.fromfile(CONFIG).to_dict() == copied.to_dict()
    assert copied.model.relation_head.type == "DistanceHead" and copied.model.detector


def test_a_new_process_loads_the_model_only_if_the_user_names_its_module(model, scenes, tmp_path):
    picture = scenes / "images/val_00000.png"
    command = ["predict", str(picture), "--model", model, "--out", str(tmp_path), "--top-k", "5"]
    script = (
        "import sys; from mmsgg.cli import main;"
        f"sys.exit((main({command}), main({[*command, '--import', HEAD]})) != (1, 0))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "'DistanceHead', which is not a registered component" in done.stderr
    (graph,) = SceneGraphInferencer(model)(picture, top_k=5)
    written = json.loads((tmp_path / "graphs.jsonl").read_text())["relations"]
    scores = [relation.score for relation in graph.relations]
    assert len(scores) == 5 and [r["score"] for r in written] == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("task", ["sgdet", "predcls"])
def test_the_model_is_scored_again(model, scenes, tmp_path, task):
    options = ["--data", str(scenes), "--work-dir", str(tmp_path), "--cfg-options"]
    assert main(["test", CONFIG, model, "--import", HEAD, *options, f"model.task={task}"]) == 0
    (scores,) = tmp_path.rglob("metrics.json")
    assert json.loads(scores.read_text())["task"] == task


def test_the_head_trains_on_masks_too(tmp_path):
    import_own_code([HEAD])
    cfg = tiny.tiny_config(tmp_path, "dsgg_tiny_shapes-panoptic")
    cfg.model.relation_head = load_config(CONFIG).model.relation_head
    assert train(cfg)["protocol"] == "psg"


@pytest.mark.slow
def test_the_model_is_exported(model, tmp_path):
    pytest.importorskip("onnxruntime")
    assert main(["export", model, "--import", HEAD, "--out", str(tmp_path / "model.onnx")]) == 0


def test_the_loss_takes_empty_and_crowded_pictures():
    import_own_code([HEAD])
    model = tiny.build(load_config(CONFIG).model)
    crowded = tiny.sample("crowded", 20, [(i, i + 1, 0) for i in range(19)], ignored=[0])
    loss = tiny.losses(model, tiny.batch(tiny.sample("empty", 0), crowded))["loss_relation"]
    assert torch.isfinite(loss) and loss > 0


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("absent.py", None, "no such file"),
        ("own_broken_head.py", "1 / 0", "ZeroDivisionError"),
        ("json.py", "", "another module is called json"),
    ],
)
def test_a_file_that_cannot_be_imported_is_named(name, code, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if code is not None:
        (tmp_path / name).write_text(code)
    assert main(["train", "dsgg_tiny_shapes", "--import", str(tmp_path / name)]) == 1
    message = capsys.readouterr().err
    assert name in message and cause in message


@pytest.mark.slow
def test_the_example_learns_held_out_scenes(tmp_path):
    assert main(["train", CONFIG, "--import", HEAD, "--work-dir", str(tmp_path)]) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["split"] == "val" and scores["R@20"] >= 60
