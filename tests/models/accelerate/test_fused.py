from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch import nn

from mmsgg.models.accelerate import fused, onednn
from mmsgg.models.accelerate.fused import fuse

# isort: split
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models import ResNet
from mmdet.models.layers.transformer import ConditionalAttention

PADDING = torch.tensor([[False] * 7, [False] * 4 + [True] * 3])


@pytest.fixture(autouse=True, params=[0, 2**62], ids=["onednn", "plain"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(onednn, "MIN_WORK", request.param)
    torch.manual_seed(0)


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


def pictures():
    padded = torch.randn(2, 3, 37, 50)
    padded[1, :, 20:] = 0
    return padded.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("options", [{}, {"style": "caffe"}, {"norm_eval": False}], ids=str)
def test_a_resnet_equals_the_stock_one(options):
    stock = resnet(**options)
    assert type(fuse(deepcopy(stock)).layer1[0]) is fused.FusedBottleneck
    assert_equal_to_stock(stock, pictures(), tolerance=1e-3 if "norm_eval" in options else 1e-4)


def test_a_block_in_bf16_is_near_the_stock_one():
    maps = torch.randn(2, 16, 20, 30).contiguous(memory_format=torch.channels_last)
    assert_equal_to_stock(resnet().layer2[0], maps, bf16=True, tolerance=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1},
        {"kernel_size": 1, "padding": 1, "bias": False},
        {"kernel_size": 1, "groups": 3},
        {"kernel_size": 3, "dilation": 2, "stride": 2},
        {"kernel_size": 3, "padding": "same"},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"},
    ],
    ids=str,
)
def test_a_convolution_equals_the_stock_one(options):
    assert_equal_to_stock(nn.Sequential(nn.Conv2d(3, 6, **options), nn.ReLU(True)), pictures())


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 8), (2, 3, 5, 8)])
def test_linear_layers_equal_the_stock_ones(shape):
    assert_equal_to_stock(FFN(8, 24), torch.randn(shape).transpose(0, -2))


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("mask_shape", [None, (5, 7), (4, 5, 7)])
@pytest.mark.parametrize("kind", ["plain", "conditional"])
def test_attention_equals_the_stock_one_on_a_padded_batch(kind, mask_shape, bf16):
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


@pytest.mark.parametrize("way", ["load_state_dict", "data"])
def test_weights_written_after_a_first_inference_take_effect(way):
    ours, other, inputs = fuse(resnet()), resnet(), pictures()
    with torch.inference_mode():
        ours(inputs)
    if way == "data":  # As a moving average of weights is swapped in.
        for name, values in ours.state_dict().items():
            values.data.copy_(other.state_dict()[name])
    else:
        ours.load_state_dict(other.state_dict())
    with torch.inference_mode():
        torch.testing.assert_close(ours(inputs), other(inputs), rtol=1e-4, atol=1e-4)
