import json

import numpy as np
import pytest
import torch

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.modelfile.loading import save_model
from mmsgg.models import SceneGraphModel
from mmsgg.models.accelerate import precision as fast
from mmsgg.models.adapters.dn_detr import DNDETR
from mmsgg.registry import DATASETS
from tests.helpers.model_files import lines, model_file, picture, saved
from tests.helpers.tiny import build, tiny_config

pytestmark = pytest.mark.skipif(not fast.has_fast_bf16("cpu"), reason="this CPU has no bf16")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_file(tmp_path_factory.mktemp("m") / "m.safetensors")


@pytest.fixture
def passes(monkeypatch):
    """The size of each batch that a network runs, and whether it runs in bf16."""
    seen, run = [], SceneGraphModel.detect

    def record(self, inputs, samples):
        seen.append((len(inputs), torch.is_autocast_enabled(inputs.device.type)))
        return run(self, inputs, samples)

    monkeypatch.setattr(SceneGraphModel, "detect", record)
    return seen


@pytest.mark.parametrize(
    ("asks", "option", "expected"),
    [
        (False, None, [(2, False)]),
        (False, True, [(2, True)]),
        (True, None, [(1, True)] * 2),
        (True, False, [(2, False)]),
    ],
)
def test_by_default_only_a_detector_that_asks_runs_in_bf16_and_alone(
    model, passes, monkeypatch, asks, option, expected
):
    monkeypatch.setattr(DNDETR, "fast_by_default", asks, raising=False)
    infer = SceneGraphInferencer(model, "cpu", batch_size=2, fast=option)
    together = infer([picture(), picture(seed=1)])
    assert passes == expected
    if asks and option is None:
        assert together[0].relations == infer(picture())[0].relations != []


def test_without_the_hardware_it_stays_in_fp32(model, passes, monkeypatch):
    monkeypatch.setattr(fast, "has_fast_bf16", lambda device: False)
    SceneGraphInferencer(model, "cpu", fast=True)(picture())
    assert passes == [(1, False)]


@pytest.mark.parametrize(
    "name",
    ["dsgg_tiny_shapes", "dsgg_tiny_shapes-panoptic", "sgtr_tiny_shapes", "sgtr-plus_tiny_shapes"],
)
def test_each_model_gives_nearly_its_fp32_scores(name, tmp_path):
    infer = SceneGraphInferencer(model_file(tmp_path / "m.safetensors", name), "cpu")
    options = {"top_k": 5, "features": True, "attention": name.startswith("sgtr")}
    (exact,) = infer(picture(), **options)
    infer.backend.fast = True
    (quick,) = infer(picture(), **options)
    scores = [[relation.score for relation in graph.relations] for graph in (quick, exact)]
    assert scores[0] != scores[1]
    np.testing.assert_allclose(*scores, rtol=0.2)
    assert quick.edge_features.dtype == np.float32


def test_weights_loaded_after_a_first_image_take_effect(model):
    used, fresh = (SceneGraphInferencer(model, "cpu", fast=True) for _ in range(2))
    (before,) = used(picture())
    for parameter in fresh.backend.model.parameters():
        parameter.data *= 1.1
    used.backend.model.load_state_dict(fresh.backend.model.state_dict())
    assert used(picture())[0].relations == fresh(picture())[0].relations != before.relations


@pytest.mark.parametrize(("options", "bf16"), [(["--fast"], True), ([], False)])
def test_predict_can_turn_it_on(model, passes, tmp_path, options, bf16):
    arguments = [saved(tmp_path / "a.png"), "--model", model, "--out", tmp_path, "--device", "cpu"]
    assert main(["predict", *map(str, arguments), *options]) == 0
    assert passes == [(1, bf16)] and lines(tmp_path)[0]["relations"]


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_scoring_is_in_fp32_unless_asked(passes, tmp_path, options):
    cfg = tiny_config()
    built = build(cfg.model)
    data = DATASETS.build(cfg.test_dataloader.dataset)
    built.set_vocabulary(data.vocabulary, data.predicate_counts())
    save_model(path := tmp_path / "m.safetensors", cfg, built)
    sizes = [f"{stage}_dataloader.dataset.sizes=(4,4,4)" for stage in ("train", "test")]
    arguments = [str(path), *options, "--work-dir", str(tmp_path), "--cfg-options", *sizes]
    assert main(["test", "dsgg_tiny_shapes", *arguments]) == 0
    assert {bf16 for _, bf16 in passes} == {bool(options)}
    assert json.loads(next(tmp_path.rglob("metrics.json")).read_text())["images"] == 4
