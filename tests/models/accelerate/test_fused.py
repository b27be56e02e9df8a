from contextlib import nullcontext
from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from mmsgg.models.accelerate import fused, onednn
from mmsgg.models.accelerate.fused import fuse
from mmsgg.models.accelerate.precision import has_fast_bf16
from tests.helpers.tiny import build, tiny_model

# isort: split
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models import ResNet
from mmdet.models.layers.transformer import ConditionalAttention

PADDING = torch.tensor([[False] * 7, [False] * 4 + [True] * 3])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def calls(monkeypatch):
    """The calls of oneDNN's kernels, which then take work of any size on any CPU."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch is built without oneDNN")
    assert onednn.has_kernels(), "PyTorch has changed its private oneDNN operators"
    monkeypatch.setattr(onednn, "WORTHWHILE", True)
    monkeypatch.setattr(onednn, "MIN_WORK", 0)
    recorder = Mock()
    for name in "_product", "_convolution":
        setattr(recorder, name[1:], Mock(wraps=getattr(onednn, name)))
        monkeypatch.setattr(onednn, name, getattr(recorder, name[1:]))
    return recorder.mock_calls


@pytest.fixture(params=["onednn", "plain"])
def kernels(request, monkeypatch):
    """Runs a test on both kinds of kernel, and fails the oneDNN case if it never reaches one."""
    if request.param == "plain":
        monkeypatch.setattr(onednn, "WORTHWHILE", False)
        yield request.param
    else:
        calls = request.getfixturevalue("calls")
        yield request.param
        assert calls, "only the fallback was tested"


def results(layer, *inputs, bf16=False, **options):
    """The output, and the gradient of every input and weight."""
    torch.manual_seed(1)
    inputs = [each.clone().requires_grad_() for each in inputs]
    with torch.autocast("cpu", torch.bfloat16) if bf16 else nullcontext():
        output = layer(*inputs, **options)
    output = (output[-1] if isinstance(output, tuple) else output).float()
    sources = [*inputs, *(p for p in layer.parameters() if p.requires_grad)]
    return [output, *torch.autograd.grad((output * torch.randn(output.shape)).sum(), sources)]


def assert_equal_to_stock(stock, *inputs, bf16=False, tolerance=1e-4, **options):
    ours = fuse(deepcopy(stock))
    assert list(ours.state_dict()) == list(stock.state_dict())
    expected = results(stock, *inputs, **options)
    for mine, theirs in zip(results(ours, *inputs, bf16=bf16, **options), expected, strict=True):
        assert (mine - theirs).norm() <= tolerance * (theirs.norm() + 0.1)


def resnet(**options):
    settings = {"base_channels": 4, "num_stages": 2, "strides": (1, 2), "dilations": (1, 1)}
    frozen = {"type": "BN", "requires_grad": False}
    model = ResNet(50, out_indices=(1,), norm_cfg=frozen, **settings, **options)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in norm.weight, norm.running_var:
                values.data.uniform_(0.5, 1.5)
            for values in norm.bias, norm.running_mean:
                values.data.normal_(std=0.2)
    model.train()
    return model


def images():
    padded = torch.randn(2, 3, 37, 50)
    padded[1, :, 20:] = 0
    return padded.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("options", [{}, {"style": "caffe"}, {"norm_eval": False}], ids=str)
def test_a_resnet_equals_the_stock_one(options, kernels):
    stock = resnet(**options)
    assert type(fuse(deepcopy(stock)).layer1[0]) is fused.FusedBottleneck
    assert_equal_to_stock(stock, images(), tolerance=1e-3 if "norm_eval" in options else 1e-4)


@pytest.mark.skipif(not has_fast_bf16("cpu"), reason="this CPU has no bf16")
def test_a_block_in_bf16_is_near_the_stock_one(kernels):
    maps = torch.randn(2, 16, 20, 30).contiguous(memory_format=torch.channels_last)
    assert_equal_to_stock(resnet().layer2[0], maps, bf16=True, tolerance=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "padding": 1, "bias": False},
        {"kernel_size": 1, "groups": 3},
        {"kernel_size": 3, "dilation": 2, "stride": 2},
    ],
    ids=str,
)
def test_a_convolution_equals_the_stock_one(options, kernels):
    assert_equal_to_stock(nn.Sequential(nn.Conv2d(3, 6, **options), nn.ReLU(True)), images())


@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding_mode": "reflect"}], ids=str)
def test_padding_that_onednn_lacks_is_left_to_torch(options, calls):
    assert_equal_to_stock(nn.Conv2d(3, 6, 3, **{"padding": 1} | options), images())
    assert not calls


@pytest.mark.parametrize(
    "change", [Mock(side_effect=AttributeError), lambda rows, weight, bias: rows @ weight.T]
)
def test_a_private_operator_that_is_gone_or_has_changed_is_not_used(change, calls, monkeypatch):
    monkeypatch.setattr(onednn, "_product", change)
    monkeypatch.setattr(onednn, "has_kernels", onednn.has_kernels.__wrapped__)
    assert_equal_to_stock(FFN(8, 24), torch.randn(2, 5, 8))


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 8), (2, 3, 5, 8)])
def test_linear_layers_equal_the_stock_ones(shape, kernels):
    assert_equal_to_stock(FFN(8, 24), torch.randn(shape).transpose(0, -2))


@pytest.mark.parametrize(
    ("bf16", "kernels"),
    [(False, "onednn"), (False, "plain"), (True, "plain")],
    indirect=["kernels"],
)
@pytest.mark.parametrize("mask_shape", [None, (5, 7), (4, 5, 7)])
@pytest.mark.parametrize("kind", ["plain", "conditional"])
def test_attention_equals_the_stock_one_on_a_padded_batch(kind, mask_shape, bf16, kernels):
    options = {"key_padding_mask": PADDING, "key_pos": torch.randn(2, 7, 8)}
    if mask_shape:
        options["attn_mask"] = (torch.rand(mask_shape) < 0.3).index_fill(-1, torch.tensor(0), False)
    if kind == "plain":
        dropout = {"type": "Dropout", "drop_prob": 0.2}
        stock = MultiheadAttention(8, 2, batch_first=True, dropout_layer=dropout)
    else:
        stock = ConditionalAttention(8, 2, cross_attn=True)
        options |= {"query_pos": torch.randn(2, 5, 8), "ref_sine_embed": torch.randn(2, 5, 8)}
        options["is_first"] = True
    inputs = torch.randn(2, 5, 8), torch.randn(2, 7, 8)
    assert_equal_to_stock(stock, *inputs, bf16=bf16, tolerance=0.1 if bf16 else 1e-4, **options)


def test_attention_with_rare_options_is_left_as_it_is():
    assert type(fuse(MultiheadAttention(8, 2, add_bias_kv=True)).attn) is nn.MultiheadAttention


class OwnAttention(MultiheadAttention):
    pass


class OwnPart(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Linear(3, 3), FFN(3, 3))


def classes(model):
    return [type(module) for module in model.modules()]


@pytest.mark.parametrize("own", [OwnPart(), OwnAttention(8, 2)], ids=["module", "subclass"])
def test_a_users_own_class_and_all_that_it_holds_stay_as_they_are(own):
    before = classes(own)
    model = fuse(nn.Sequential(nn.Linear(3, 3), own))
    assert type(model[0]) is fused.FusedLinear
    assert classes(own) == before


def test_the_environment_can_turn_it_off(monkeypatch):
    def swapped():
        return [each for each in classes(build(tiny_model())) if "accelerate" in each.__module__]

    assert swapped()
    monkeypatch.setenv("MMSGG_FUSE", "0")
    assert not swapped()


@pytest.mark.parametrize("way", ["load_state_dict", "data"])
def test_weights_written_after_a_first_inference_take_effect(way, kernels):
    ours, other, inputs = fuse(resnet()), resnet(), images()
    with torch.inference_mode():
        ours(inputs)
    if way == "data":  # As a moving average of weights is swapped in.
        for name, values in ours.state_dict().items():
            values.data.copy_(other.state_dict()[name])
    else:
        ours.load_state_dict(other.state_dict())
    with torch.inference_mode():
        torch.testing.assert_close(ours(inputs), other(inputs), rtol=1e-4, atol=1e-4)
