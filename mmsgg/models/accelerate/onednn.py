"""Linear layers and convolutions on the oneDNN kernels that ship in PyTorch.

PyTorch gives fp32 matrix products, and on one thread 1x1 convolutions too, to MKL, which leaves
AVX-512 unused on AMD's processors and so runs at half their speed. oneDNN also applies a shortcut
and a ReLU while its output is still in registers.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mmsgg.models.accelerate import int8

# Without AVX-512, PyTorch's standard operators are as fast.
WORTHWHILE = torch.backends.cpu.get_cpu_capability() == "AVX512"
MIN_WORK = 2**22  # Multiplications, below which the call costs more than it saves.


def is_traced() -> bool:
    """Whether a compiler or an exporter is recording, which needs the standard operators."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `F.linear`, which in bf16 is on oneDNN already."""
    if mode := int8.serving(inputs, weight):
        return mode.linear(inputs, weight, bias)
    if _precision(inputs, weight) != torch.float32 or inputs.numel() * len(weight) < MIN_WORK:
        return F.linear(inputs, weight, bias)
    return _Linear.apply(inputs, weight, bias)


def convolve(
    layer: nn.Conv2d,
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Runs `layer` with these weights, adds any `shortcut`, and then applies any ReLU."""
    dtype = _precision(inputs, weight)
    if (
        dtype is None
        or inputs.numel() * weight[:, 0].numel() < MIN_WORK
        or not inputs.is_contiguous(memory_format=torch.channels_last)
        or layer.padding_mode != "zeros"
        or isinstance(layer.padding, str)
    ):
        output = layer._conv_forward(inputs, weight, bias)
        output = output if shortcut is None else output.add_(shortcut)
        return output.relu_() if relu else output
    tensors = (
        None if each is None else each.to(dtype) for each in (inputs, weight, bias, shortcut)
    )
    return _Convolution.apply(*tensors, relu, layer)


def _precision(inputs: Tensor, weight: Tensor) -> torch.dtype | None:
    """The type that the layer would compute in, or None if these kernels do not apply."""
    if is_traced() or not (WORTHWHILE and inputs.is_cpu and weight.dtype == torch.float32):
        return None
    if not (torch.backends.mkldnn.enabled and has_kernels()):
        return None
    if not torch.is_autocast_enabled("cpu"):
        return torch.float32 if inputs.dtype == torch.float32 else None
    return torch.bfloat16 if torch.get_autocast_dtype("cpu") == torch.bfloat16 else None


@cache
def has_kernels() -> bool:
    """Whether this PyTorch has the operators, and they compute what they are called for.

    They are private, so any release may change them. The standard operators then take over.
    """
    maps = torch.linspace(-1, 1, 32, device="cpu").float().view(1, 4, 4, 2).movedim(-1, 1)
    weight, bias = maps[0, :, :2, 0].contiguous(), maps[0, :, 3, 3].contiguous()
    shared = weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1
    expected = (maps[:, None] * weight[..., None, None]).sum(2) + bias[:, None, None]
    try:
        results = (
            (_product(maps.movedim(1, -1), weight, bias).movedim(-1, 1), expected),
            (_convolution(maps, shared, None, True), expected.relu()),
            (_convolution(maps, shared, maps, True), (expected + maps).relu()),
        )
        return all(torch.allclose(*pair, atol=1e-5) for pair in results)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _convolution(inputs: Tensor, shared: tuple, shortcut: Tensor | None, relu: bool) -> Tensor:
    """`shared` is the weight, bias, padding, stride, dilation and number of groups."""
    kernel = torch.ops.mkldnn._convolution_pointwise
    if shortcut is None:
        return kernel(inputs, *shared, "relu" if relu else "none", [], "")
    return kernel.binary(inputs, shortcut, *shared, "add", None, "relu" if relu else None, [], None)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _linear_gradients(gradient: Tensor, inputs: Tensor, weight: Tensor, wanted: Any) -> tuple:
    """The gradients of the inputs [..., I], the weight [O, I] and the bias, where `wanted`."""
    gradient, rows = gradient.reshape(-1, len(weight)), inputs.reshape(-1, inputs.shape[-1])
    return (
        _product(gradient, weight.T).view(inputs.shape) if wanted[0] else None,
        _weight_gradient(gradient, rows) if wanted[1] else None,
        gradient.sum(0) if wanted[2] else None,
    )


def _weight_gradient(gradient: Tensor, rows: Tensor) -> Tensor:
    """The weight's gradient [O, I], from the output's gradient [N, O] and the inputs [N, I].

    oneDNN copies its first factor, so the narrower one goes first.
    """
    gradient, rows = gradient.contiguous(), rows.contiguous()
    if gradient.shape[1] <= rows.shape[1]:
        return _product(gradient.T, rows.T)
    return _product(rows.T, gradient.T).T.contiguous()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        # Detached, because autograd forbids an in-place ReLU on a view that is made here.
        return _product(inputs, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        inputs, weight = ctx.saved_tensors
        return _linear_gradients(gradient, inputs, weight, ctx.needs_input_grad)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        shortcut: Tensor | None,
        relu: bool,
        layer: nn.Conv2d,
    ) -> Tensor:
        shared = weight, bias, layer.padding, layer.stride, layer.dilation, layer.groups
        output = _convolution(inputs, shared, shortcut, relu)
        ctx.layer = layer
        ctx.save_for_backward(inputs, weight, output if relu else None)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        (inputs, weight, output), layer, wanted = ctx.saved_tensors, ctx.layer, ctx.needs_input_grad
        if output is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
        pointwise = (*layer.kernel_size, *layer.stride, layer.groups) == (1,) * 5
        if pointwise and not any(layer.padding) and weight.dtype == torch.float32:
            maps = gradient.movedim(1, -1), inputs.movedim(1, -1)
            of_inputs, of_weight, of_bias = _linear_gradients(*maps, weight.flatten(1), wanted)
            of_inputs = of_inputs.movedim(-1, 1) if wanted[0] else None
            of_weight = of_weight.view_as(weight) if wanted[1] else None
        else:
            geometry = layer.stride, layer.padding, layer.dilation, False, [0, 0], layer.groups
            of_inputs, of_weight, of_bias = torch.ops.aten.convolution_backward(
                gradient, inputs, weight, [len(weight)], *geometry, wanted[:3]
            )
        of_bias, of_shortcut = of_bias if wanted[2] else None, gradient if wanted[3] else None
        return of_inputs, of_weight, of_bias, of_shortcut, None, None
