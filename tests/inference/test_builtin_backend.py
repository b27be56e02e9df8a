"""The built-in model in ONNX Runtime, against the same model in PyTorch.

If the two differ after a change to the model, run `python tools/trace_builtin.py`.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.export.checking import pattern
from mmsgg.graph import Vocabulary
from mmsgg.inference.backends import Prepared, Request, Sizes, builtin, pytorch, stages
from mmsgg.inference.backends.builtin import BuiltInBackend, Patches
from mmsgg.modelfile.loading import StoredModel, read_model
from mmsgg.models.layout import owl_vit
from mmsgg.registry import MODELS

SIZES = Sizes((400, 600), (768, 768), (768, 768), (768 / 600, 768 / 400))
BOXES = np.array([[210, 40, 330, 300], [120, 150, 500, 390], [240, 40, 300, 75]], float)


@pytest.fixture(scope="module")
def backend():
    return BuiltInBackend(encodes=False)


@pytest.fixture(scope="module")
def patches(backend):
    """Made-up patches, each somewhat like one of the first 40 default names."""
    torch.manual_seed(0)
    names = torch.tensor(backend.names(backend.header.vocabulary.entities[:40]))
    embedded = F.normalize(names[torch.randint(40, (576,))] + 0.03 * torch.randn(576, 512))
    starts, shift = 0.6 * torch.rand(576, 2), -0.8 - 0.1 * torch.rand(576, 1)
    corners = torch.cat([starts, starts + 0.05 + 0.3 * torch.rand(576, 2)], 1)
    tensors = 0.3 * torch.randn(576, 768), corners, embedded, shift, 10 + torch.rand(576, 1)
    return Patches(*(each.numpy() for each in tensors))


@pytest.fixture(scope="module")
def reference(patches):
    """The PyTorch backend, with those patches in place of its encoder's."""

    def build(stored: StoredModel):
        stored.config.model.detector.encoder = {"num_layers": 0}
        model = MODELS.build(stored.config.model).eval()
        model.load_state_dict(stored.weights, strict=False)
        model.set_vocabulary(stored.vocabulary, stored.predicate_counts)
        tensors = owl_vit.Patches(*(torch.tensor(each)[None] for each in patches))
        model.detector.encoder.forward = lambda images: tensors
        return model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmsgg.modelfile.builtin.frozen_weights", dict)
        patch.setattr(StoredModel, "build", build)
        return pytorch.TorchBackend(Path("built-in"), "cpu", fast=False)


def assert_same(found, expected, tolerance=1e-3):
    for part in "entities", "candidates":
        ours, theirs = vars(getattr(found, part)), vars(getattr(expected, part))
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("classes", "boxes", "labels"),
    [
        (None, None, None),
        (7, None, None),
        (1, None, None),
        (None, BOXES, None),
        (7, BOXES, np.array([3, 0, 3])),
        (7, BOXES[:1], None),
        (7, BOXES[:0], None),
        (7, BOXES[:0], np.array([])),
    ],
)
def test_the_shipped_graphs_are_the_model(backend, reference, patches, classes, boxes, labels):
    own = backend.header.vocabulary.entities
    request = Request(vocabulary=classes and Vocabulary(own[:classes], ("left of", "on")[:classes]))
    image = Prepared(np.zeros((3, 768, 768), np.uint8), SIZES, boxes, labels)
    (expected,) = reference([image], request)
    found = backend.propose(patches, SIZES, request, boxes, labels)
    # Suppressed entities all score 0, so either may list any of them.
    if not (live := expected.entities.scores > 0).all():
        assert live.sum() == (found.entities.scores > 0).sum()
        found, expected = (scoring_only(each) for each in (found, expected))
    assert_same(found, expected)
    assert backend.capabilities == reference.capabilities


def scoring_only(proposals):
    live = proposals.entities.scores > 0
    proposals.entities = proposals.entities[live]
    kept = proposals.candidates.among(live)
    proposals.candidates = kept[kept.pairs[:, 0] != kept.pairs[:, 1]]
    return proposals


def test_compact_patches_give_the_same_entities(backend, patches):
    small = backend.compact(patches)
    assert sum(each.nbytes for each in small) < 340_000
    found, expected = (backend.propose(each, SIZES, Request()) for each in (small, patches))
    boxes = np.unique(np.r_[found.entities.extents, expected.entities.extents], axis=0)
    assert len(boxes) <= len(expected.entities) + 2
    np.testing.assert_allclose(*(np.sort(e.entities.scores) for e in (found, expected)), 0.05)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mmsgg/built-in"


def test_a_stage_is_prepared_once_and_again_if_damaged(cache, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(stages.Stage, 3 * ["relations"]))
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    for damaged in b"", whole[: len(whole) // 2]:
        path.write_bytes(damaged)
        stages.Stage("relations")
        assert path.read_bytes() == whole
    monkeypatch.setattr(stages, "_filled", None)
    stages.Stage("relations")


def test_an_interrupted_start_leaves_nothing(cache, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("mmsgg.graph.files._sync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        stages.Stage("relations")
    assert not list(cache.iterdir())


def test_a_cache_that_cannot_be_written_costs_only_time(cache, patches):
    cache.parent.write_text("a file")
    assert len(BuiltInBackend(encodes=False).propose(patches, SIZES, Request()).entities) >= 50


def test_new_weights_are_not_served_from_the_cache(tmp_path, monkeypatch):
    before = [stages.stage_key(name, False) for name in ("encoder", "detector")]
    (other := tmp_path / "model").write_bytes(stages.MODEL_FILE.read_bytes()[:-1] + b"?")
    monkeypatch.setattr(stages, "MODEL_FILE", other)
    assert stages.stage_key("encoder", False) == before[0] != stages.stage_key("encoder", True)
    assert stages.stage_key("detector", False) != before[1]


def test_a_gpu_is_used_where_there_is_one(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    monkeypatch.setattr(builtin.ctypes, "CDLL", lambda name: object())
    monkeypatch.setattr(torch.__spec__, "origin", str(tmp_path / "__init__.py"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert builtin.is_cpu(None) and not builtin.is_cpu("cuda:1")
    (tmp_path / "lib/libc10_cuda.so").touch()
    assert not builtin.is_cpu(None) and builtin.is_cpu(torch.device("cpu"))


@pytest.mark.slow
def test_the_encoder_is_the_models_and_runs_once_for_an_image(monkeypatch):
    model, pixels = read_model("built-in").build(), pattern(768, 768)
    image = Prepared(pixels.transpose(2, 0, 1), SIZES)
    with torch.no_grad():
        inputs = model.data_preprocessor({"inputs": [torch.tensor(image.pixels)]})["inputs"]
        expected = [each[0].numpy() for each in model.detector.encoder(inputs)]
    for ours, theirs in zip(BuiltInBackend(fast=False).encode(image), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-3)
    infer = SceneGraphInferencer(device="cpu")
    for words in ["dog"], ["cat", "mat"]:
        infer(pixels.copy(), classes=words)
    assert infer.backend._encode.cache_info().misses == 1


@pytest.mark.slow
def test_a_detectors_boxes_keep_a_name_that_is_not_among_the_default_ones(tmp_path, backend):
    Image.fromarray(pattern(128, 128)).save(tmp_path / "a.jpg")
    own = backend.header.vocabulary.entities
    names = "person", "bicycle", "tandem"
    assert not set(names) <= set(own)
    boxes = [16, 8, 48, 32], [8, 32, 104, 56], [60, 4, 120, 30]
    given = [{"label": name, "bbox": box} for name, box in zip(names, boxes, strict=True)]
    (tmp_path / "boxes.json").write_text(
        json.dumps({"images": [{"file_name": "a.jpg", "entities": given}]})
    )
    options = f"--boxes={tmp_path}/boxes.json", f"--out={tmp_path}/out", "--device=cpu"
    assert main(["predict", str(tmp_path / "a.jpg"), *options]) == 0
    record = json.loads((tmp_path / "out/graphs.jsonl").read_text())
    assert record["entities"] == [entity | {"score": 1} for entity in given]
    assert record["task"] == "predcls"


@pytest.mark.slow
def test_own_words_and_drawing_need_no_torch(tmp_path):
    Image.fromarray(pattern(320, 240)).save(tmp_path / "a.png")
    arguments = "predict a.png --device cpu --classes tile stripe --top-k 2 --draw --out out"
    code = "import sys; sys.modules['torch'] = None; from mmsgg.cli import main; "
    code += f"sys.exit(main({arguments.split()}))"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"tile" in done.stdout or b"stripe" in done.stdout


def test_what_has_gone_unused_for_a_month_is_removed(cache):
    stages.Stage("relations")
    (used,) = cache.iterdir()
    for name in "old.onnx", ".partial-killed.onnx", "recent.onnx":
        (cache / name).touch()
    for path in used, cache / "old.onnx", cache / ".partial-killed.onnx":
        os.utime(path, (0, 0))
    stages.Stage("relations")
    assert {path.name for path in cache.iterdir()} == {used.name, "recent.onnx"}
