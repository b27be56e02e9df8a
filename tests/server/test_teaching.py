import json
import random
import time

import pytest
from fastapi.testclient import TestClient

from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.inference.inferencer import SceneGraphInferencer
from mmsgg.server.app import create_app
from mmsgg.server.labels import Labels
from mmsgg.server.teaching import Teacher, hold_out
from mmsgg.server.worker import Model
from tests.helpers.serving import FIXTURES

LESSON = "/v1/folder/lesson"
START = FIXTURES / "v1/model.safetensors"


def test_no_image_ever_changes_sides():
    rng, names, trained, held = random.Random(0), [], set(), set()
    for _ in range(30):
        names += [str(rng.random()) for _ in range(rng.randint(5, 9))]
        chosen = hold_out(names, trained, held)
        assert chosen >= held and not chosen & trained and len(chosen) == round(len(names) / 5)
        trained, held = set(names) - chosen, chosen


def test_an_onnx_file_says_why_it_cannot_be_taught(folder, client_of):
    assert "ONNX file cannot be trained" in client_of(folder).post(LESSON).json()["detail"]


@pytest.fixture
def scenes(tmp_path):
    """Ten labelled scenes, whose names the model does not know."""
    write_scenes(folder := tmp_path / "scenes", train=10, val=1, test=1)
    (folder / "val.json").unlink()
    return folder


def serve(folder, *options):
    model = Model(str(START), SceneGraphInferencer(START))
    teacher = Teacher(Labels(folder), model, SceneGraphInferencer, options)
    return TestClient(create_app(model, teacher), "http://localhost")


def outcome(client):
    while (status := client.get(LESSON).json())["progress"]:
        time.sleep(0.2)
    return status


def test_a_lesson_knows_which_classes_are_stuff(scenes, monkeypatch):
    content = json.loads((path := scenes / "train.json").read_bytes())
    stuff = [content["images"][0]["entities"][0]["label"]]
    path.write_text(json.dumps(content | {"stuff_classes": stuff}))
    monkeypatch.setattr("sys.executable", "false")
    (client := serve(scenes)).post(LESSON)
    outcome(client)
    seen = json.loads((scenes / "work_dirs/teach-1/labels/train.json").read_bytes())
    assert seen["stuff_classes"] == stuff


def test_a_lesson_stops_and_leaves_nothing(scenes):
    client = serve(scenes)
    assert client.post(LESSON).json()["progress"]
    assert "already running" in client.post(LESSON).json()["detail"]
    status = client.delete(LESSON).json()
    assert (status["progress"], status["error"], status["lessons"]) == (None, None, [])
    assert not list((scenes / "work_dirs").iterdir())


@pytest.mark.parametrize(("gain", "kept"), [(-1, False), (1, True)])
def test_only_a_better_model_is_kept(scenes, tmp_path, monkeypatch, gain, kept):
    scores = {"R@20": 9 + gain, "mR@20": 5, "start": {"R@20": 9, "mR@20": 5}}
    trainer = tmp_path / "trainer"
    lines = f"cp {START} $4", f"echo '{json.dumps(scores)}' > $4/metrics.json"
    trainer.write_text("\n".join(["#!/bin/sh", *lines]))
    trainer.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(trainer))
    (client := serve(scenes)).post(LESSON)
    for status in outcome(client), serve(scenes).get(LESSON).json():
        assert (status["lessons"][0]["kept"], bool(status["taught"])) == (kept, kept)


@pytest.mark.slow
def test_a_failed_lesson_gives_its_cause(scenes):
    (client := serve(scenes, "--config=no_such_recipe")).post(LESSON)
    assert outcome(client)["error"].startswith("no_such_recipe: no such file or shipped config")


@pytest.mark.slow
def test_drafts_come_from_the_taught_model_and_the_api_keeps_its_own(scenes):
    (client := serve(scenes)).post(LESSON)
    status = outcome(client)
    assert status["error"] is None
    (lesson,) = status["lessons"]
    assert (lesson["trained"], lesson["held_out"], lesson["kept"]) == (8, 2, True)
    image = next((scenes / "images").glob("test*"))
    draft = client.get(f"/v1/folder/draft?name=images/{image.name}").json()
    shapes = set(json.loads((scenes / "train.json").read_bytes())["entity_classes"])

    def classes(query):
        record = client.post(f"/v1/predict?top_k=3&{query}", content=image.read_bytes()).json()
        return {entity["label"] for entity in record["entities"]}

    assert set() < {entity["label"] for entity in draft["entities"]} <= shapes
    assert set() < classes("taught=true") <= shapes and not classes("") & shapes
