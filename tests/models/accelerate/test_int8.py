"""Fast mode on a CPU without bf16."""

import numpy as np
import pytest
import torch
from torch import nn

from mmsgg import SceneGraphInferencer
from mmsgg.models.accelerate import int8, precision
from mmsgg.models.accelerate.fused import fuse
from mmsgg.models.accelerate.int8 import Int8
from mmsgg.registry import MODELS
from tests.helpers.model_files import model_file, picture

pytestmark = pytest.mark.skipif(not int8.has_kernels(), reason="this CPU or torch has no int8")


@pytest.fixture(autouse=True)
def without_bf16(monkeypatch):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda device: False)
    monkeypatch.setattr(int8, "MIN_WORK", 1)
    torch.manual_seed(0)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("low", "high"), [(0, 5), (-3, 0.1), (-2, -1), (4, 9), (0, 0), (-1e-9, 1)])
def test_quantised_values_are_within_half_a_step(low, high):
    values = torch.linspace(low, high, int8.BLOCK + 7)
    whole, scale, zero = int8._quantised(values)
    assert scale <= (max(high, 1e-11) - min(low, 0)) / 253
    assert ((whole.float() - zero) * scale - values).abs().max() <= 0.501 * scale


@torch.no_grad()
def test_a_resnet_is_close_at_every_stage_and_follows_new_weights():
    stages = {"num_stages": 2, "strides": (1, 2), "dilations": (1, 1), "out_indices": (0, 1)}
    backbone = MODELS.get("mmdet.ResNet")(
        50, 3, 32, 32, norm_cfg={"type": "BN", "requires_grad": False}, **stages
    )
    model = fuse(nn.ModuleDict({"backbone": backbone})).eval()
    mode, images = Int8(model), torch.randn(2, 3, 40, 56)
    for _ in range(2):
        with precision.fast_mode("cpu", mode):
            quick = backbone(images)
        assert all(1e-3 < error(*pair) < 0.03 for pair in zip(quick, backbone(images), strict=True))
        backbone.layer1[1].bn3.running_mean -= 1


def test_only_the_large_parts_run_in_it_and_never_with_gradients():
    model = fuse(nn.ModuleDict({"neck": nn.Linear(64, 8), "boxes": nn.Linear(64, 4)}))
    inputs = torch.randn(3, 5, 64).transpose(0, 1)
    neck, boxes = (layer(inputs).detach() for layer in model.values())
    with precision.fast_mode("cpu", Int8(model)):
        assert error(model.neck(inputs).detach(), neck) < 1e-6
        with torch.no_grad():
            assert 1e-3 < error(model.neck(inputs), neck) < 0.03
            assert error(model.boxes(inputs), boxes) < 1e-6
            assert model.neck(inputs * torch.nan).isnan().all()


@pytest.mark.parametrize("name", ["dsgg_tiny_shapes-panoptic", "sgtr-plus_tiny_shapes"])
def test_it_is_used_on_request_and_gives_nearly_the_fp32_scores(name, tmp_path, monkeypatch):
    infer, scores = SceneGraphInferencer(model_file(tmp_path / "m.safetensors", name), "cpu"), {}
    for fast in None, True, False:
        infer.backend.fast = fast
        scores[fast] = [relation.score for relation in infer(picture(), top_k=5)[0].relations]
    assert scores[None] == scores[False] != scores[True]
    np.testing.assert_allclose(scores[True], scores[False], rtol=0.2)


def test_without_the_kernels_fast_mode_is_fp32(monkeypatch):
    assert precision.fast_precision("cpu") == "int8"
    monkeypatch.setattr(torch.ops.onednn, "qlinear_prepack", None)
    monkeypatch.setattr(precision, "has_kernels", int8.has_kernels.__wrapped__)
    assert precision.fast_precision("cpu") == "fp32"
