from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.models.accelerate import deformable, fused
from mmsgg.models.accelerate.fused import fuse
from mmsgg.upstream.compiled_ops import has_compiled_ops
from tests.helpers.tiny import sample

# isort: split
from mmcv.cnn.bricks.transformer import FFN
from mmcv.ops import multi_scale_deform_attn as stock
from mmdet.models.layers import CdnQueryGenerator

SHAPES = [(3, 5), (6, 9)]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
needs_ops = pytest.mark.skipif(not has_compiled_ops(), reason="mmcv has no compiled ops")


def layers(batch_first=True):
    """mmcv's layer and ours, with the same weights."""
    torch.manual_seed(0)
    layer = stock.MultiScaleDeformableAttention(16, 2, 2, 3, dropout=0.0, batch_first=batch_first)
    for parameter in layer.parameters():
        parameter.data.normal_(std=0.4)
    return layer, fuse(deepcopy(layer))


def run(layer, coordinates=2, device="cpu"):
    """The output and every gradient."""
    torch.manual_seed(1)
    shapes = torch.tensor(SHAPES)
    inputs = {
        "query": torch.randn(2, 7, 16),
        "query_pos": torch.randn(2, 7, 16),
        "value": torch.randn(2, 69, 16),
    }
    if not layer.batch_first:
        inputs = {name: each.transpose(0, 1) for name, each in inputs.items()}
    inputs["reference_points"] = torch.rand(2, 7, 2, coordinates)
    inputs = {name: each.to(device).requires_grad_() for name, each in inputs.items()}
    output = layer.to(device)(
        **inputs,
        key_padding_mask=(torch.rand(2, 69) < 0.2).to(device),
        spatial_shapes=shapes.to(device),
        level_start_index=torch.tensor([0, 15], device=device),
    )
    gradients = torch.autograd.grad(output.square().sum(), [*inputs.values(), *layer.parameters()])
    return [each.cpu() for each in (output, *gradients)]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=4))
def test_sampling_equals_mmcv_inside_and_outside_the_levels(sizes):
    torch.manual_seed(0)
    shapes = torch.tensor(sizes)
    value = torch.randn(2, int(shapes.prod(1).sum()), 3, 4).double().requires_grad_()
    locations = (torch.rand(2, 5, 3, len(sizes), 2, 2).double() * 3 - 1).requires_grad_()
    weights = torch.rand(2, 5, 3, len(sizes), 2).double().requires_grad_()
    results = []
    for function in deformable.sample_deformably, stock.multi_scale_deformable_attn_pytorch:
        output = function(value, shapes, locations, weights)
        gradients = torch.autograd.grad(output.square().sum(), [value, locations, weights])
        results.append([output, *gradients])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("batch_first", "coordinates"), [(True, 2), (True, 4), (False, 2)])
def test_layer_equals_mmcv_in_outputs_and_gradients(batch_first, coordinates):
    theirs, ours = layers(batch_first)
    assert type(ours) is deformable.FusedDeformableAttention
    torch.testing.assert_close(
        run(ours, coordinates), run(theirs, coordinates), rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize("private_operator", [True, False])
def test_no_call_takes_more_samples_than_cuda_can_number(private_operator, monkeypatch):
    theirs, ours = layers()
    bag = Mock(wraps=torch.nn.functional.embedding_bag)
    monkeypatch.setattr(torch.nn.functional, "embedding_bag", bag)
    assert deformable.MAX_SAMPLES * 32 < 2**31
    monkeypatch.setattr(deformable, "MAX_SAMPLES", 100)
    if not private_operator:
        monkeypatch.setattr(deformable, "_WEIGHT_GRADIENT", None)
    torch.testing.assert_close(run(ours), run(theirs), rtol=1e-4, atol=1e-3)
    assert 50 < max(call.args[0].numel() for call in bag.call_args_list) <= 100


def test_a_nan_location_reaches_the_output_and_not_the_indices():
    locations = torch.tensor([[0.5, torch.nan], [torch.inf, -torch.inf]]).view(1, 2, 1, 1, 1, 2)
    output = deformable.sample_deformably(
        torch.ones(1, 4, 1, 1), torch.tensor([[2, 2]]), locations, torch.ones(1, 2, 1, 1, 1)
    )
    assert output[0, 0].isnan() and output[0, 1] == 0


def test_the_compiled_op_gets_what_it_can_take_under_autocast(monkeypatch):
    def kernel(value, shapes, starts, locations, weights, step):
        for each in value, locations, weights:
            assert each.dtype == torch.float32 and each.is_contiguous()
        calls.append(starts.tolist())
        return stock.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)

    calls, (_, ours) = [], layers()
    with torch.autocast("cpu", torch.bfloat16):
        expected = run(ours)[0]
        monkeypatch.setattr(deformable, "_has_kernel", lambda cells: True)
        monkeypatch.setattr(stock.MultiScaleDeformableAttnFunction, "apply", kernel)
        torch.testing.assert_close(run(ours)[0], expected, rtol=0.02, atol=0.05)
    assert calls == [[0, 15]]


def test_the_feed_forward_layer_after_it_is_the_same_in_blocks():
    layer, tokens = FFN(4, 8), torch.randn(2, 2 * fused.FFN_BLOCK + 5, 4)
    blocked = fuse(deepcopy(layer))
    assert type(blocked) is fused.BlockedFFN
    torch.testing.assert_close(blocked(tokens), layer(tokens))


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0)])
def test_dinos_denoising_queries_equal_mmdets(counts):
    generator, results = CdnQueryGenerator(3, 8, 4), []
    samples = [sample("a", count) for count in counts]
    for each in generator, fuse(deepcopy(generator)):
        torch.manual_seed(0)
        results.append(each(samples))
    assert type(each) is not CdnQueryGenerator
    torch.testing.assert_close(*results, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_ops)])
def test_both_paths_on_a_gpu_equal_mmcv_on_the_cpu(compiled, monkeypatch):
    monkeypatch.setattr(deformable, "has_compiled_ops", lambda: compiled)
    theirs, ours = layers()
    torch.testing.assert_close(run(ours, device="cuda"), run(theirs), rtol=1e-3, atol=1e-2)
