"""Whole runs that must learn."""

import json
import re

import pytest

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.graph import Entity, Relation, SceneGraph
from tests.helpers.native_layouts import paint

pytestmark = pytest.mark.slow


def test_the_demo_learns_held_out_scenes_and_beats_the_baseline(tmp_path, capsys):
    assert main(["demo", "--work-dir", str(tmp_path)]) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["split"] == "val"
    assert scores["R@20"] >= 60
    baseline = re.search(r"commonest predicate\D+([\d.]+)", capsys.readouterr().out)
    assert 0 < float(baseline[1]) < scores["R@20"] / 2
    assert len(list((tmp_path / "pictures").glob("*.png"))) == 6


def test_five_pictures_are_learnt_by_heart_with_the_first_and_last_predicate(tmp_path):
    images = []
    for number in range(6):
        entities = [
            Entity("cup", (8 + 6 * number, 10, 48 + 6 * number, 50)),
            Entity("dog", (70, 40 + 2 * number, 120, 85 + 2 * number)),
        ]
        relations = [Relation(0, 1, "above"), Relation(1, 0, "watches")]
        graph = SceneGraph(width=128, height=96, entities=entities, relations=relations)
        paint(graph, tmp_path / "images" / f"{number}.jpg")
        images.append(
            {
                "file_name": f"{number}.jpg",
                "entities": [{"label": e.label, "bbox": e.bbox} for e in entities],
                "relations": [
                    {"subject": r.subject, "object": r.object, "predicate": r.predicate}
                    for r in relations
                ],
            }
        )
    for split, own in {"train": images[:5], "test": images[5:]}.items():
        labels = {"predicate_classes": ["above", "near", "watches"], "images": own}
        (tmp_path / f"{split}.json").write_text(json.dumps(labels))

    options = ["train_cfg.max_epochs=60", "train_cfg.val_interval=60"]
    options += ["default_hooks.checkpoint.interval=60", "val_dataloader.dataset.split=train"]
    for stage in "train", "val", "test":
        options.append(f"{stage}_dataloader.dataset.pipeline.2.scale=(256,192)")
    run = ["--data", str(tmp_path), "--work-dir", str(tmp_path / "run")]
    assert main(["train", "dsgg_r50_finetune", *run, "--cfg-options", *options]) == 0

    assert json.loads((tmp_path / "run/metrics.json").read_text())["R@20"] == 100
    learnt = [tmp_path / "images" / image["file_name"] for image in images[:5]]
    for graph in SceneGraphInferencer(tmp_path / "run/model.safetensors")(learnt):
        names = [entity.label for entity in graph.entities]
        best = {(names[r.subject], r.predicate, names[r.object]) for r in graph.relations[:2]}
        assert best == {("cup", "above", "dog"), ("dog", "watches", "cup")}
