"""Files that earlier versions wrote still open, and those of later versions are refused."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from mmsgg import SceneGraphInferencer, formats, masks
from mmsgg.cli import main
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Relation, Vocabulary
from mmsgg.graph.predictions import read_predictions
from mmsgg.modelfile.header import read_header
from mmsgg.modelfile.loading import read_model
from tests.helpers.model_files import assert_same_graph
from tests.helpers.stored import (
    CHECKPOINT,
    MODEL,
    V1,
    changed_checkpoint,
    changed_model,
    stored_run,
)

NAMES = Vocabulary(("cup", "café table", "sky"), ("on", "under", "near"), ("sky",))
LATER = "it has format version 2, and this mmsgg reads up to 1; upgrade mmsgg"


def test_the_annotation_file_opens_whole():
    read = formats.read(V1, "train")
    assert (read.vocabulary, [graph.image_id for graph in read]) == (NAMES, ["a", 2])
    graph = read[1]
    assert (graph.file_name, graph.width, graph.height) == ("b.png", 32, 24)
    assert [
        (e.label, e.bbox, e.crowd, masks.decode(e.mask, 24, 32).sum()) for e in graph.entities
    ] == [
        ("cup", (16, 3, 26, 12), False, 90),
        ("café table", (4, 12, 28, 23), False, 264),
        ("sky", (0, 0, 32, 3), True, 96),
    ]
    assert graph.relations == [
        Relation(0, 1, "on"),
        Relation(1, 0, "under"),
        Relation(0, 1, "near"),
    ]


def test_the_prediction_file_gives_its_scores(capsys):
    assert main(["evaluate", str(V1 / "train.json"), str(V1 / "graphs.jsonl"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    # The first image's cup is missed. The second has three triplets, on two pairs.
    expected = {"R@20": 100 / 3, "ngR@20": 50, "ngmR@20": 200 / 3, "lines_left_out": 1}
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_the_model_file_gives_the_stored_graphs():
    infer = SceneGraphInferencer(MODEL, "cpu")
    assert (infer.vocabulary, infer.backend.model.predicate_counts.tolist()) == (NAMES, [2, 2, 1])
    graphs = infer(V1 / "images", top_k=4)
    for graph, (_, stored) in zip(graphs, read_predictions(V1 / "graphs.jsonl"), strict=True):
        assert graph.key == stored.key
        assert_same_graph(graph, stored)


@pytest.mark.parametrize("name", ["model.safetensors", "iter_3.pth", "model.onnx"])
@pytest.mark.parametrize("method", ["dsgg", "panoptic", "sgtr-plus", "layout"])
def test_each_methods_files_give_the_stored_graphs(method, name):
    folder = V1.with_name("v1-methods")
    images = [folder / "images/wide.png", folder / "images/tall.png"]
    graphs = SceneGraphInferencer(folder / method / name, "cpu")(images, top_k=10)
    lines = read_predictions(folder / method / "graphs.jsonl")
    for graph, (_, stored) in zip(graphs, lines, strict=True):
        assert_same_graph(graph, stored, 1e-3)
        assert [e.mask for e in graph.entities] == [e.mask for e in stored.entities]
        assert [e.mask for e in graph.segments or ()] == [e.mask for e in stored.segments or ()]


def test_an_onnx_file_predicts_without_torch():
    folder = V1.with_name("v1-methods")
    code = (
        "import sys; from mmsgg import SceneGraphInferencer; from mmsgg.cli import main; "
        "print(SceneGraphInferencer(sys.argv[1])(sys.argv[2], top_k=3)[0]); "
        "assert not main(['predict', sys.argv[2], '--model', sys.argv[1]]); "
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", code, folder / "panoptic/model.onnx", folder / "images"]
    assert "-->" in subprocess.check_output(command, text=True)


def test_the_checkpoint_resumes_to_the_stored_model(tmp_path):
    train(stored_run(tmp_path, resume=str(CHECKPOINT)))
    start, end, stored = (
        read_model(path).weights for path in (CHECKPOINT, tmp_path / "model.safetensors", MODEL)
    )
    # Not every tensor: Adam makes whole steps of the rounding errors in a gradient of zero.
    name = "relation_head.classifier.layers.1.weight"
    assert (start[name] - stored[name]).abs().max() > 5e-4
    torch.testing.assert_close(end[name], stored[name], rtol=0, atol=5e-5)


def test_a_checkpoint_predicts_alone_in_an_empty_folder(tmp_path, monkeypatch, capsys):
    for path in CHECKPOINT, V1 / "images/b.png":
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["predict", "b.png", "--model", CHECKPOINT.name, "--out", "out"]) == 0
    assert "cup --on--> café table" in capsys.readouterr().out


@pytest.mark.parametrize("reshaped", [False, True])
def test_a_later_model_file_or_checkpoint_is_refused_by_name(tmp_path, reshaped):
    def later(header):
        if reshaped:
            header.clear()
        header["format_version"] = 2

    def later_checkpoint(content):
        content["header"]["format_version"] = "2"
        if reshaped:
            content["state_dict"] = ["another", "shape"]

    for path in (
        changed_model(tmp_path / "later.safetensors", lambda header, _: later(header)),
        changed_checkpoint(tmp_path / "later.pth", later_checkpoint),
    ):
        with pytest.raises(InputError, match=f"{path.name}: {LATER}"):
            read_model(path)


def test_the_header_that_onnx_files_share_is_refused_by_its_version_alone():
    with pytest.raises(InputError, match=LATER):
        read_header(MODEL, {"format_version": "2"})


@pytest.mark.parametrize("change", [{}, {"images": {"a": 1}}, {"entities": 7}])
def test_later_annotations_and_predictions_are_refused_by_name(tmp_path, change):
    labels = json.loads((V1 / "val.json").read_bytes())
    line = json.loads((V1 / "graphs.jsonl").read_bytes().splitlines()[0])
    (tmp_path / "x.json").write_text(json.dumps(labels | change | {"format_version": 2}))
    (tmp_path / "x.jsonl").write_text(json.dumps(line | change | {"format_version": 2}))
    with pytest.raises(InputError, match=f"x.json: {LATER}"):
        formats.read(tmp_path / "x.json")
    with pytest.raises(InputError, match=f"x.jsonl, line 1: {LATER}"):
        list(read_predictions(tmp_path / "x.jsonl"))


def test_a_file_may_state_the_present_version(tmp_path):
    for name in "val.json", "graphs.jsonl":
        stated = (V1 / name).read_bytes().replace(b"{", b'{"format_version": 1, ', 1)
        (tmp_path / name).write_bytes(stated)
    assert list(formats.read(tmp_path / "val.json")) == list(formats.read(V1, "val"))
    ours, stored = (list(read_predictions(each / "graphs.jsonl")) for each in (tmp_path, V1))
    assert ours == stored
