import json
import shutil
from base64 import urlsafe_b64encode
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from PIL import Image

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.graph import Relation
from mmsgg.graph.predictions import write_predictions
from tests.helpers import native_layouts as layouts

CASE = Path(__file__).parent / "cases/label-studio"
MUG = (16, 8, 48, 32)


@pytest.fixture
def export(tmp_path):
    """Reads the case after a change to its task, or to its two boxes and its relation."""
    shutil.copytree(CASE, tmp_path, dirs_exist_ok=True)

    def read(mug=None, value=None, relation=None, change=lambda task: None):
        (task,) = tasks = json.loads((CASE / "project-1.json").read_text())
        first, _, last = task["annotations"][0]["result"]
        first["value"].update(value or {})
        first.update(mug or {})
        last.update(relation or {})
        tasks += change(task) or []
        layouts.dump(tmp_path / "project-1.json", tasks)
        return formats.read(tmp_path)

    return read


@pytest.mark.parametrize(
    ("direction", "pairs"), [("right", [(1, 0)]), ("left", [(0, 1)]), ("bi", [(1, 0), (0, 1)])]
)
def test_an_arrow_gives_a_relation_for_each_direction_and_label(export, direction, pairs):
    relations = export(relation={"direction": direction, "labels": ["on", "by"]})[0].relations
    assert relations == [Relation(s, o, label) for s, o in pairs for label in ("on", "by")]


@pytest.mark.parametrize(
    ("mug", "value", "box"),
    [
        ({"image_rotation": 90}, {}, MUG),
        ({}, {"rotation": 90}, (-8, 8, 16, 40)),
        ({"original_width": None, "original_height": None}, {}, MUG),
        ({"type": "polygonlabels"}, {"points": [[12.5, 12.5], [37.5, 25], [25, 50]]}, MUG),
        ({"type": "ellipselabels"}, {"x": 25, "y": 31.25, "radiusX": 12.5, "radiusY": 18.75}, MUG),
    ],
)
def test_each_shape_gives_its_bounds_in_the_unturned_image(export, mug, value, box):
    assert export(mug, value)[0].entities[0].bbox == pytest.approx(box)


def test_a_box_and_its_label_may_be_two_results(export):
    def split(task):
        results = task["annotations"][0]["result"]
        results += [{"id": "m", "type": "labels", "value": {"labels": ["cup"]}}]
        results += [{"id": "note", "type": "choices", "value": {"choices": ["blurred"]}}]

    graph = export({"type": "rectangle"}, {"rectanglelabels": []}, change=split)[0]
    assert [entity.label for entity in graph.entities] == ["cup", "tray"]


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/7/0a1b2c3d-b.jpg", "0a1b2c3d-b.jpg"),
        ("http://localhost:8080/data/upload/7/0a1b2c3d-my_mug_1.jpg", "my mug (1).jpg"),
        ("/data/local-files/?d=photos/day%201/c+d.jpg", "day 1/c+d.jpg"),
        ("s3://bucket/day 1/c+d.jpg", "day 1/c+d.jpg"),
        (f"/tasks/1/resolve/?fileuri={urlsafe_b64encode(b'gs://bucket/e.jpg').decode()}", "e.jpg"),
    ],
)
def test_an_address_finds_its_file(export, address, name, tmp_path):
    layouts.paint(layouts.scene(1), tmp_path / "images" / name)
    assert export(change=lambda task: task.update(data={"photo": address}))[0].file_name == name


def test_only_the_latest_work_of_a_person_counts(export):
    def add(task):
        (done,) = task["annotations"]
        task["annotations"] = [
            done | {"updated_at": "2025-02-01"},
            {"result": [], "updated_at": "2025-01-01"},
            {"result": [], "updated_at": "2025-03-01", "was_cancelled": True},
        ]
        return [{"data": {"image": "b.jpg"}, "annotations": [], "predictions": [done, 7]}]

    assert [len(graph.entities) for graph in export(change=add)] == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relation": {"labels": []}}, "the relation from 't' to 'm' has no label"),
        ({"relation": {"to_id": "x"}}, "there is no box or polygon with id 'x'"),
        ({"value": {"rectanglelabels": ["mug", "red"]}}, "the region 'm' has 2 labels"),
        ({"mug": {"type": "brushlabels"}}, "the region 'm' is painted"),
    ],
)
def test_what_cannot_be_a_label_is_refused_by_name(export, change, message):
    with pytest.raises(InputError, match=rf"project-1\.json: .*task 1.*a\.jpg: {message}"):
        export(**change)


@pytest.fixture
def predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs = layouts.scenes("test")
    for graph in graphs:
        graph.file_name, graph.cut = f"my photos/{graph.image_id} é&.jpg", True
        layouts.paint(graph, Path(graph.file_name))
        graph.entities[0].label, graph.entities[0].bbox = 'a "<b>"', (0.37, 3.21, 127.9, 96)
        for part in *graph.entities, *graph.relations:
            part.score = 0.5
    write_predictions("run/graphs.jsonl", graphs)
    return graphs


def convert(*words):
    assert main(["data", "convert", "run/graphs.jsonl", *words]) == 0


def test_predictions_come_back_from_label_studio_unchanged(predictions):
    convert("--to", "label-studio", "--out", "tasks.json")
    tasks = json.loads(Path("tasks.json").read_text("utf-8"))
    config = ElementTree.parse("tasks.xml")
    for task in tasks:
        results = task["predictions"][0]["result"]
        arrows = [(r["from_id"], r["to_id"]) for r in results if r["type"] == "relation"]
        assert len(arrows) == len(set(arrows)) == 3  # Label Studio would drop a second one.
        assert results[0]["from_name"] == config.find("RectangleLabels").get("name")
        task["annotations"], task["predictions"] = task["predictions"], [1]
    layouts.dump(Path("back/export.json"), tasks)
    for path in "tasks.json", "back":
        read = formats.read(path)
        assert read.vocabulary.entities == tuple(e.get("value") for e in config.iter("Label"))
        assert read.vocabulary.predicates == tuple(e.get("value") for e in config.iter("Relation"))
        for i, (after, before) in enumerate(zip(read, predictions, strict=True)):
            assert after.key == before.key and read.picture_path(i).samefile(before.file_name)
            assert after.relations == layouts.scene(8).relations
            assert np.allclose(*([e.bbox for e in g.entities] for g in (after, before)), atol=1e-4)


def test_predictions_become_labels_with_their_images_and_no_scores(predictions):
    convert("--out", "labels")
    read = formats.read("labels")
    assert read[0].relations == layouts.scene(8).relations
    assert not read[0].cut and read[0].entities[0].score is None
    assert Image.open(read.picture_path(1)).size == (layouts.WIDTH, layouts.HEIGHT)
    assert read.picture_path(1).is_relative_to("labels/images")


def test_predictions_go_to_graph_tools_with_their_scores(predictions):
    for kind in "graphml", "database":
        convert("--to", kind, "--out", "out")
    graph = networkx.read_graphml("out/graphs.graphml")
    assert (len(graph), [score for *_, score in graph.edges(data="score")]) == (8, [0.5] * 8)
    rows = {path.name: path.read_text("utf-8").count("\n") for path in Path("out").glob("*.csv")}
    assert rows == {"nodes.csv": 9, "edges.csv": 9} and len(list(Path("out").iterdir())) == 3
