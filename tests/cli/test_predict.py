import csv
import json
import os
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from mmsgg.cli import main
from mmsgg.cli.predict_files import Results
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


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def before_each_graph(monkeypatch, action):
    add = Results.add
    monkeypatch.setattr(Results, "add", lambda self, graph: (action(graph), add(self, graph)))


def test_an_interrupted_run_keeps_its_graphs_and_the_earlier_ones(
    predict, tmp_path, monkeypatch, capsys
):
    for i in range(3):
        saved(tmp_path / f"in/{i}.png")
    assert predict("in/0.png", "--draw", "--csv") == 0
    earlier, kept = contents(tmp_path / "out"), tmp_path / "out/unfinished-1"

    def terminate(graph):
        if graph.key == "2.png":
            assert len(lines(kept)) == 2  # On disk already, should the process die.
            signal.raise_signal(signal.SIGTERM)

    before_each_graph(monkeypatch, terminate)
    assert predict("in", "--draw", "--top-k", 1) == 130
    assert "kept in out/unfinished-1/graphs.jsonl" in capsys.readouterr().err
    assert len(lines(kept)) == 2 and earlier.items() < contents(tmp_path / "out").items()


def test_a_second_run_at_the_same_time_is_refused(predict, tmp_path, monkeypatch, capsys):
    saved(tmp_path / "a.png")
    statuses = []
    before_each_graph(monkeypatch, lambda _: statuses.append(predict("a.png")))
    assert (predict("a.png"), statuses) == (0, [1])
    assert "out: another run is writing there" in capsys.readouterr().err
    assert list(contents(tmp_path / "out")) == ["graphs.jsonl"]


def test_an_earlier_runs_side_files_go_and_a_users_files_stay(predict, tmp_path, capsys):
    saved(tmp_path / "in/deep/a.png")
    assert predict("in", "--draw", "--features", "--csv", "--dot", "--graphml", "--database") == 0
    assert len(contents(tmp_path / "out")) == 8
    (tmp_path / "out/graphs.csv").write_text("my,own")
    assert predict("in", "--csv") == 1
    assert "graphs.csv: it exists and mmsgg did not write it" in capsys.readouterr().err
    assert predict("in") == 0
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == ["graphs.csv", "graphs.jsonl"]
    assert (tmp_path / "out/graphs.csv").read_text() == "my,own"


def test_a_graph_is_not_replaced_by_a_failure(predict, tmp_path, capsys):
    paths = [saved(tmp_path / f"in/{name}.png") for name in "ab"]
    assert predict("in") == 0
    paths[1].write_text("damaged")
    assert predict("in") == 1
    assert "has a graph of 'b.png', which failed" in capsys.readouterr().err
    assert [len(lines(tmp_path / name)) for name in ("out", "out/unfinished-1")] == [2, 1]


def test_without_out_it_prints_and_writes_nothing(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for i in range(4):
        saved(tmp_path / f"{i}.png")
    words = ["predict", ".", "--model", str(model), "--top-k", "30"]
    assert main(words) == 0
    assert capsys.readouterr().out.count("-->") == 120
    assert main([*words, "--json"]) == 0
    records = map(json.loads, capsys.readouterr().out.splitlines())
    assert [len(record["relations"]) for record in records] == [30] * 4
    assert len(list(tmp_path.iterdir())) == 4


def test_an_unreadable_folder_is_named_and_the_rest_is_written(
    predict, tmp_path, monkeypatch, capsys
):
    saved(tmp_path / "in/closed/a.png")
    saved(tmp_path / "in/open/b.png")
    scandir = os.scandir

    def refusing(path):  # File modes would not stop a test that runs as root.
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert predict("in") == 1
    assert "in/closed: the folder cannot be read" in capsys.readouterr().err
    assert [g["image_id"] for g in lines(tmp_path / "out")] == ["open/b.png"]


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


def test_mistakes_are_reported_before_torch_is_imported(tmp_path):
    saved(tmp_path / "a.png")
    (tmp_path / "graphs.jsonl").write_text("mine")
    mistakes = ["--top-k 0", "--draw", "--model absent", "--batch-size 0", "--boxes absent.json"]
    mistakes += ["--out a.png", "--out .", "--fps 2", "absent.png"]
    code = (
        "import sys; sys.modules['torch'] = None; from mmsgg.cli import main; "
        f"print([main(['predict', 'a.png', *words.split()]) for words in {mistakes}])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout) == [1] * len(mistakes)
    assert done.stderr.count(b"mmsgg: error: ") == len(mistakes)
