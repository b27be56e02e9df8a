"""Converted RelTR and EGTR models give the triplets that their authors' code gives.

reltr_and_egtr.json.gz has the names and shapes of the authors' tensors, and the best triplets of
their code for `seeded_weights` and `write_image`, as (subject, predicate, object, score, subject
box, object box). The code was github.com/yrcong/RelTR at fca7397 and github.com/naver-ai/egtr at
7f87450.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from mmsgg import SceneGraphInferencer
from mmsgg.config.loading import load_config
from mmsgg.convert.conversion import convert
from mmsgg.errors import InputError
from mmsgg.inference.inputs import find_pictures
from mmsgg.inference.selection import Selection
from mmsgg.modelfile.loading import read_model
from mmsgg.registry import MODELS
from tests.helpers.reltr_egtr import seeded_weights, write_image

pytestmark = pytest.mark.slow
AUTHORS = json.loads(
    gzip.decompress(Path(__file__).with_name("reltr_and_egtr.json.gz").read_bytes())
)
SMALL = {"test_dataloader.dataset.pipeline.2.scale": (400, 203)}


def save(folder, content, stated=None):
    """Lays the files out as EGTR's download does."""
    (folder / "checkpoints").mkdir()
    torch.save(content, path := folder / "checkpoints/epoch=03-validation_loss=1.71.ckpt")
    if stated:
        (folder / "config.json").write_text(json.dumps(stated))
    return path


def zeros(name):
    return {key: torch.zeros(()).expand(shape) for key, shape in AUTHORS[name]["layout"].items()}


@pytest.mark.parametrize("name", AUTHORS)
def test_the_triplets_are_the_authors(name, tmp_path):
    weights = seeded_weights(AUTHORS[name]["layout"])
    content = {"model" if "reltr" in name else "state_dict": weights}
    convert(
        cfg := load_config(name, SMALL), save(tmp_path, content), tmp_path / "model.safetensors"
    )
    stored = read_model(tmp_path / "model.safetensors")
    assert not stored.changes_in(cfg), "mmsgg test builds the model from the config"
    infer = SceneGraphInferencer(tmp_path / "model.safetensors", fast=False)
    (graph,) = infer.stream(find_pictures(write_image(tmp_path / "a.png")), Selection(full=True))

    classes, predicates, ours = infer.vocabulary.entities, infer.vocabulary.predicates, {}
    for each in graph.relations:
        subject, object_ = graph.entities[each.subject], graph.entities[each.object]
        labels = classes.index(subject.label), predicates.index(each.predicate)
        row = *labels, classes.index(object_.label), each.score, *subject.bbox, *object_.bbox
        # By default EGTR's authors list only the best predicate of each pair.
        ours.setdefault((each.subject, each.object) if "egtr" in name else row, row)
    rows = np.array(list(ours.values()))[:40]
    for theirs in np.array(AUTHORS[name]["triplets"]):
        closest = rows[np.abs(rows - theirs).sum(1).argmin()]
        np.testing.assert_allclose(closest[:4], theirs[:4], rtol=1e-3)
        np.testing.assert_allclose(closest[4:], theirs[4:], atol=0.02)
    if "egtr" in name:
        counts = stored.predicate_counts
        assert np.array(counts) / 1e8 == pytest.approx(
            weights["model.rel_dist"].clamp(max=1).numpy()
        )


def test_egtrs_detector_starts_its_second_stage(tmp_path):
    head = "proj_q", "proj_k", "final_", "rel_", "connectivity_", "triplet_dist"
    layout = AUTHORS["egtr_r50_vg"]["layout"]
    weights = seeded_weights(
        {key: shape for key, shape in layout.items() if not key[len("model.") :].startswith(head)}
    )
    path, out = save(tmp_path, {"state_dict": weights}), tmp_path / "model.safetensors"
    detector, _ = convert(load_config("deformable-detr_r50_vg"), path, out)
    model = MODELS.build(load_config("egtr_r50_vg", {"model.pretrained.path": str(out)}).model)
    model.set_vocabulary(detector.vocabulary, [1] * 50)
    model.pretrained.load_into(model)
    assert model.detector.level_embed.equal(weights["model.model.level_embed"])


@pytest.mark.parametrize(
    ("config", "content", "stated", "message"),
    [
        ("reltr_r50_vg", {"args": argparse.Namespace(dilation=True)}, None, "with dilation=True"),
        ("egtr_r50_vg", {}, {"activation_function": "gelu"}, "has activation_function=gelu"),
    ],
)
def test_an_option_that_no_shape_shows_is_refused(config, content, stated, message, tmp_path):
    path = save(tmp_path, content | {"model": zeros(config)}, stated)
    with pytest.raises(InputError, match=message):
        convert(load_config(config), path, tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("config", "held"),
    [
        ("reltr_r50_vg", "reltr_r50_oiv6"),
        ("reltr_r50_oiv6", "reltr_r50_vg"),
        ("deformable-detr_r50_vg", "egtr_r50_vg"),
    ],
)
def test_the_wrong_file_is_named_with_its_config(config, held, tmp_path):
    path = save(tmp_path, {"model": zeros(held)})
    with pytest.raises(InputError, match=f"convert it with the config {held}"):
        convert(load_config(config), path, tmp_path / "model.safetensors")
