"""The `official` configs against stored outputs of the authors' code, on seeded weights."""

import gzip
import json
from pathlib import Path

import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from mmsgg import SceneGraphInferencer
from mmsgg.config.loading import load_config
from mmsgg.convert.conversion import convert
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from mmsgg.modelfile.transfer import EarlierStage
from mmsgg.models.sgtr.convert import HEAD_PARTS
from mmsgg.registry import MODELS
from tests.helpers.sgtr_release import LABELS, pixels, seeded_weights
from tests.helpers.tiny import losses, sample

pytestmark = pytest.mark.slow
STORED = json.loads(gzip.decompress(Path(__file__).with_name("official.json.gz").read_bytes()))


@pytest.fixture(scope="module", params=["vg", "oiv6"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def release(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    torch.save({"model": seeded_weights(STORED[name]["layout"])}, folder / "model_0059999.pth")
    (folder / "config.json").write_text(json.dumps(STORED[name]["config"]))
    return folder


@pytest.fixture(scope="module")
def model(name, release):
    cfg = load_config(f"sgtr_r101_{name}_official")
    return convert(cfg, release, release / "model.safetensors")[0]


def test_an_image_file_gives_the_authors_triplets(name, release, model):
    Image.fromarray(pixels(450, 800)).save(release / "image.png")
    inferencer = SceneGraphInferencer(release / "model.safetensors", fast=False)
    (graph,) = inferencer(release / "image.png", top_k=300)
    names, found = model.vocabulary, []
    for relation in graph.relations:
        ends = graph.entities[relation.subject], graph.entities[relation.object]
        labels = [names.entities.index(end.label) for end in ends]
        labels.append(names.predicates.index(relation.predicate))
        found.append([*labels, relation.score, *ends[0].bbox, *ends[1].bbox])
    found, expected = torch.tensor(found), torch.tensor(STORED[name]["triplets"])
    torch.testing.assert_close(found[:, 3], expected[:, 3], rtol=2e-3, atol=0)
    # A pair ties with its reverse, so the two may come in either order.
    found = found[torch.cdist(expected, found).argmin(1)]
    assert torch.equal(found[:, :3], expected[:, :3])
    torch.testing.assert_close(found[:, 3], expected[:, 3], rtol=2e-3, atol=0)
    torch.testing.assert_close(found[:, 4:], expected[:, 4:], rtol=0, atol=0.2)


def labelled_batch():
    inputs, samples = [], []
    for shape, boxes, classes, relations in LABELS:
        inputs.append(torch.from_numpy(pixels(*shape)).permute(2, 0, 1))
        samples.append(sample("image", len(boxes), relations, shape))
        fields = {"bboxes": torch.tensor(boxes).float(), "labels": torch.tensor(classes)}
        samples[-1].gt_instances = InstanceData(**fields)
    return {"inputs": inputs, "data_samples": samples}


def test_matching_losses_and_gradients_are_the_authors(name, model, monkeypatch):
    assigner, matches = model.relation_head.assigner, []
    assign = assigner.assign
    monkeypatch.setattr(assigner, "assign", lambda *a: matches.append(assign(*a)) or matches[0])
    terms = losses(model, labelled_batch())  # In evaluation mode, which turns dropout off.
    sum(terms.values()).backward()
    assert matches[0].tolist() == STORED[name]["matches"]
    assert {k: v.item() for k, v in terms.items()} == pytest.approx(
        STORED[name]["losses"], rel=1e-4
    )
    norms = {k: v.grad.norm().item() for k, v in model.named_parameters() if v.requires_grad}
    assert norms == pytest.approx(STORED[name]["gradients"], rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("name", ["oiv6"], indirect=True)
def test_the_wrong_config_is_named(name, release, tmp_path):
    for config in "sgtr_r101_vg_official", "detr_r101_oiv6_official", "sgtr_r101_vg":
        with pytest.raises(
            InputError, match=f"convert it with the config sgtr_r101_{name}_official"
        ):
            convert(load_config(config), release, tmp_path / "model.safetensors")


@pytest.mark.parametrize("name", ["oiv6"], indirect=True)
@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"MODEL": {"REL_DETR": {"TRANSFORMER": {"PRE_NORM": False}}}}, "PRE_NORM = False"),
        ({"MODEL": {"DETR": {"NUM_CLASSES": 150}}}, "NUM_CLASSES = 150, and not 601"),
        ({"MODEL": {"REL_DETR": {"NUM_QUERIES": "many"}}}, "not a number"),
        ({"MODEL": {"REL_DETR": {"NUM_QUERIES": 10**9}}}, "the limit is"),
        ({"MODEL": {"RESNETS": {"DEPTH": 7}}}, "no model can be built"),
        ({"INPUT": {"AUG": {"TEST_PIPELINES": []}}}, "other than one ResizeShortestEdge"),
    ],
)
def test_a_side_file_that_does_not_fit_is_refused(stated, message, name, release, tmp_path):
    (tmp_path / "model.pth").hardlink_to(release / "model_0059999.pth")
    (tmp_path / "config.json").write_text(json.dumps(stated))
    with pytest.raises(InputError, match=rf"model\.pth: .*{message}"):
        convert(load_config("sgtr_r101_oiv6_official"), tmp_path, tmp_path / "model.safetensors")


@pytest.mark.parametrize("name", ["oiv6"], indirect=True)
def test_their_detector_serves_as_a_first_stage(name, release, model, tmp_path):
    weights = torch.load(release / "model_0059999.pth")["model"]
    detector = {key: each for key, each in weights.items() if not key.startswith(HEAD_PARTS)}
    torch.save({"model": detector}, tmp_path / "detr_oiv6.pth")
    (tmp_path / "config.json").hardlink_to(release / "config.json")
    convert(load_config("detr_r101_oiv6_official"), tmp_path, out := tmp_path / "detr.safetensors")
    cfg = load_config("sgtr-plus_r101_oiv6").model
    cfg.detector = read_model(out).config["model"]["detector"]
    cfg.relation_head.update(num_encoder_layers=0, num_decoder_layers=1)
    second = MODELS.build(cfg)
    second.set_vocabulary(model.vocabulary, 30 * [1])
    EarlierStage(out).load_into(second)
    torch.testing.assert_close(second.detector.state_dict(), model.detector.state_dict())
    second.detector.backbone.style = "pytorch"
    with pytest.raises(InputError, match=r"model\.detector\.backbone\.style=caffe"):
        EarlierStage(out).load_into(second)
