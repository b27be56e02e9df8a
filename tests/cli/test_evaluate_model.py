import json
from pathlib import Path

import pytest

from mmsgg.cli import main
from mmsgg.graph.predictions import read_predictions

STORED = Path(__file__).parents[1] / "fixtures/v1"
MODEL = STORED / "model.safetensors"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


@pytest.mark.parametrize("task", ["sgdet", "sgcls", "predcls"])
def test_a_model_gets_the_scores_of_mmsgg_test(run, tmp_path, task):
    options = "--data", STORED, "--out", "test.jsonl", "--cfg-options", f"model.task={task}"
    config = (STORED / "config.py").read_text().replace("\nval_", "\ntest_")
    (tmp_path / "config.py").write_text(config.replace("ValLoop", "TestLoop"))
    assert run("test", "config.py", MODEL, *options)[0] == 0
    expected = json.loads(run("evaluate", STORED, "test.jsonl", "--json")[1])
    options = "--task", task, "--out", "own.jsonl", "--json"
    result = json.loads(run("evaluate", STORED, "--model", MODEL, *options)[1])
    assert result == expected and result["task"] == task
    graphs = [list(read_predictions(tmp_path / name)) for name in ("own.jsonl", "test.jsonl")]
    for (_, own), (_, tested) in zip(*graphs, strict=True):
        scores = [relation.score for relation in tested.relations]
        assert [relation.score for relation in own.relations] == pytest.approx(scores, rel=1e-4)


def test_predicts_default_graphs_are_refused_and_its_long_lists_are_not(run):
    words = "predict", STORED / "images", "--model", MODEL, "--out", "out"
    run(*words)
    status, _, errors = run("evaluate", STORED, "out/graphs.jsonl")
    assert status == 1 and "--top-k" in errors
    run(*words, "--top-k", 1000)
    assert run("evaluate", STORED, "out/graphs.jsonl")[0] == 0


def test_a_report_needs_no_file_of_predictions(run, tmp_path):
    assert run("evaluate", STORED, "--model", MODEL, "--report", "a.html")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]
    assert "data:image/jpeg" in (tmp_path / "a.html").read_text("utf-8")


def test_names_that_only_one_side_has_are_left_out_or_missed(run, tmp_path):
    labels = json.loads((STORED / "val.json").read_text())
    for image in labels["images"]:
        image["file_name"] = str(STORED / "images" / image["file_name"])
    name = labels["images"][0]["entities"][0]["label"]
    (tmp_path / "val.json").write_text(json.dumps(labels).replace(f'"{name}"', '"blob"'))
    status, _, errors = run("evaluate", "val.json", "--model", MODEL)
    assert status == 0 and "lacks 1 of the ground truth's names, such as 'blob'" in errors
    (tmp_path / "val.json").write_text(json.dumps(labels).replace("images/", "gone/"))
    assert "images are missing, such as" in run("evaluate", "val.json", "--model", MODEL)[2]
