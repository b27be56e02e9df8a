import csv
import json
import struct
import zlib

import numpy as np
import pytest

from mmsgg.cli import main
from mmsgg.inference.inferencer import SceneGraphInferencer
from tests.helpers.model_files import CLASSES, lines, model_file, saved


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_file(tmp_path_factory.mktemp("model") / "m.safetensors")


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: main(["predict", "--model", str(model), "--out", "out", *map(str, args)])


def test_pictures_of_one_name_get_their_own_results_and_drawings(predict, tmp_path):
    names = ["a/1.jpg", "b/1.jpg", "1.png"]
    for name in names:
        saved(tmp_path / name)
    (tmp_path / "notes.txt").write_text("no picture")
    assert predict(*names, "notes.txt", "1.png", "--draw", "--features") == 0
    graphs = lines(tmp_path / "out")
    assert [g["image_id"] for g in graphs] == [g["file_name"] for g in graphs] == names
    assert all((tmp_path / f"out/drawings/{name}.png").is_file() for name in names)
    features = np.load(tmp_path / "out/features/a/1.jpg.npz")
    assert len(features["edges"]) == len(graphs[0]["relations"])


def test_no_input_is_overwritten_and_no_drawing_becomes_an_input(predict, tmp_path):
    inputs = [saved(tmp_path / name) for name in ("out/1.png", "out/drawings/1.png.png")]
    before = [path.read_bytes() for path in inputs]
    for _ in range(2):
        assert predict("out", "--draw") == 0
        assert len(lines(tmp_path / "out")) == 2
        assert len(list(tmp_path.rglob("*.png"))) == 4
    assert [path.read_bytes() for path in inputs] == before


def test_broken_and_huge_pictures_are_named_and_the_rest_is_written(predict, tmp_path, capsys):
    sound = saved(tmp_path / "in/z.png").read_bytes()
    (tmp_path / "in/cut.png").write_bytes(sound[:200])
    # Only the header says 60,000 x 60,000, so any attempt to decode would give another error.
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + sound[24:29]
    huge = sound[:12] + header + struct.pack(">I", zlib.crc32(header)) + sound[33:]
    (tmp_path / "in/huge.png").write_bytes(huge)
    assert predict("in") == 1
    errors = capsys.readouterr().err
    assert "cut.png" in errors and "huge.png: the picture has more than 175,000,000" in errors
    assert [g["image_id"] for g in lines(tmp_path / "out")] == ["z.png"]


def test_an_interrupted_run_keeps_what_it_finished(predict, tmp_path, monkeypatch):
    for i in range(5):
        saved(tmp_path / f"in/{i}.png")
    run = SceneGraphInferencer._run

    def interrupted(self, jobs, *args):
        if jobs[0].source.image_id == "4.png":
            assert len(lines(tmp_path / "out")) == 4  # On disk already, should the process die.
            raise KeyboardInterrupt
        return run(self, jobs, *args)

    monkeypatch.setattr(SceneGraphInferencer, "_run", interrupted)
    assert predict("in", "--batch-size", 2) == 130
    assert len(lines(tmp_path / "out")) == 4


def test_a_run_that_gives_nothing_leaves_the_earlier_results(predict, tmp_path, capsys):
    saved(tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.png").touch()
    assert predict("a.png") == 0
    for args in ["a.png", "--classes", "nothing"], ["bad.png"], ["empty"], ["absent"]:
        assert predict(*args) == 1
        assert args[-1] in capsys.readouterr().err
    assert len(lines(tmp_path / "out")) == 1


def test_given_boxes_and_awkward_names_pass_through_every_output(predict, tmp_path, capsys):
    name = "=<script>\"$'马.png"
    saved(tmp_path / "in" / name)
    saved(tmp_path / "in/unlisted.png")
    entities = [{"label": c, "bbox": [9 * i, 5, 9 * i + 20, 40]} for i, c in enumerate(CLASSES)]
    boxes = {"images": [{"file_name": name, "entities": entities}]}
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    assert predict("in", "--boxes", "boxes.json", "--top-k", 270, "--csv", "--dot", "--draw") == 1
    assert "unlisted.png: no boxes" in capsys.readouterr().err
    (graph,) = lines(tmp_path / "out")
    assert graph["image_id"] == name and graph["entities"] == [e | {"score": 1} for e in entities]
    with (tmp_path / "out/graphs.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 270 and {row["image_id"] for row in rows} == {f"'{name}"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert r'[label="say \"hi\""]' in (tmp_path / "out/graphs.dot").read_text("utf-8")
    assert len(list((tmp_path / "out/drawings").iterdir())) == 1
