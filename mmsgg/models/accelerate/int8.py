"""Prediction in int8, for x86 CPUs without bf16, on the oneDNN kernels that ship in PyTorch.

Weights get a scale for each output channel, once. A layer's input gets one scale, from its own
range, so nothing has to be calibrated. Outputs are fp32.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor, nn

from mmsgg.inference.backends.stages import INT8_LIMIT

# With fewer multiplications, or fewer input channels, quantising costs more than it saves.
MIN_WORK, MIN_CHANNELS = 2**24, 32
BLOCK = 2**16  # Values that are quantised at a time, so that they stay in the CPU's cache.
# These, and all transformer layers, run in int8. So the layers that give boxes and scores do not.
PARTS = "backbone", "neck", "pixel_decoder"

#: A layer's weight and bias, which are asked for only when they have to be quantised.
Weights = Callable[[], tuple[Tensor, Tensor | None]]
_current: ContextVar["Int8 | None"] = ContextVar("int8", default=None)


class Int8:
    """Keeps one model's quantised weights. They follow `load_state_dict` and optimisers."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.stamp = model, list[tuple[int, int]]()
        self.storages, self.packed = set[int](), dict[tuple, tuple]()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Within this, on this thread, the model's large layers run in int8."""
        if (stamp := weights_stamp(self.model)) != self.stamp:
            self.storages = set(map(_storage, int8_weights(self.model).values()))
            self.packed, self.stamp = {}, stamp
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _packed(self, weight: Tensor, weights: Weights, pack: Callable) -> tuple:
        """The kernels' arguments: the packed weight, its scales and zero points, and the bias."""
        if (key := (weight.data_ptr(), weight.shape)) not in self.packed:
            weight, bias = weights()
            scales = weight.flatten(1).abs().amax(1).clamp(min=1e-12) / INT8_LIMIT
            whole = (weight.movedim(0, -1) / scales).movedim(-1, 0).round().to(torch.int8)
            self.packed[key] = pack(whole.contiguous(), scales), scales, (0 * scales).long(), bias
        return self.packed[key]

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """As `F.linear`."""
        kernels, rows = torch.ops.onednn, inputs.reshape(-1, inputs.shape[-1]).contiguous()

        def pack(whole: Tensor, scales: Tensor) -> Tensor:
            return kernels.qlinear_prepack(whole, rows.shape)

        packed = self._packed(weight, lambda: (weight, bias), pack)
        given = *_quantised(rows), *packed
        output = kernels.qlinear_pointwise(*given, 1.0, 0, torch.float32, "none", [], "")
        return output.view(*inputs.shape[:-1], -1)

    def convolve(
        self,
        layer: nn.Conv2d,
        inputs: Tensor,
        weights: Weights,
        shortcut: Tensor | None,
        relu: bool,
    ) -> Tensor:
        """As `onednn.convolve`."""
        kernels = torch.ops.onednn
        geometry = layer.stride, layer.padding, layer.dilation, layer.groups

        def pack(whole: Tensor, scales: Tensor) -> Tensor:
            # Without a typical shape, the layout is one that AVX-512 would redo on every call.
            return kernels.qconv_prepack(whole, scales, 1.0, 0, *geometry, inputs.shape)

        packed = self._packed(layer.weight, weights, pack)
        maps, *scaling = _quantised(inputs.movedim(1, -1).contiguous())
        given, result = (maps.movedim(-1, 1), *scaling, *packed[:3]), (1.0, 0, torch.float32)
        last: tuple = ("relu" if relu else "none", [], "")
        if shortcut is None:
            return kernels.qconv2d_pointwise(*given, packed[3], *geometry, *result, *last)
        # The kernel adds into the shortcut, which a ResNet has no more use for.
        total = shortcut.contiguous(memory_format=torch.channels_last)
        adding = 1.0, 0, "sum", None
        return kernels.qconv2d_pointwise.binary(
            *given, total, packed[3], *geometry, *result, *adding, *last
        )


def int8_weights(model: nn.Module) -> dict[str, Tensor]:
    """The weights that may be quantised, by their names."""
    return {
        name: weight
        for prefix, part in model.named_modules()
        if prefix.endswith(PARTS) or type(part).__name__.endswith("Layer")
        for name, weight in part.named_parameters(prefix)
    }


def weights_stamp(module: nn.Module) -> list[tuple[int, int]]:
    """Changes with the weights, since torch counts the in-place writes to each tensor."""
    tensors = *module.parameters(), *module.buffers()
    return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]


def serving(inputs: Tensor, weight: Tensor) -> Int8 | None:
    """The current `Int8`, if this layer is to run in it."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not (mode := _current.get()):
        return None
    large = inputs.numel() * weight[:, 0].numel() >= MIN_WORK and weight.shape[1] >= MIN_CHANNELS
    return mode if large and _storage(weight) in mode.storages else None


def _storage(weight: Tensor) -> int:
    """The same for all parts of a packed attention weight."""
    return weight.untyped_storage().data_ptr()


def _quantised(values: Tensor) -> tuple[Tensor, float, int]:
    """Contiguous values as uint8, with their scale and zero point."""
    low, high = map(float, values.aminmax())
    low, high = min(low, 0.0), max(high, 1e-12)
    scale = (high - low) / 254  # Rounding the zero point may take up the last step.
    zero = math.ceil(-low / scale) if math.isfinite(scale) else 0
    whole, start = torch.empty_like(values, dtype=torch.uint8), values.new_tensor(zero + 0.5)
    for block, target in zip(
        *(each.view(-1).split(BLOCK) for each in (values, whole)), strict=True
    ):
        target.copy_(start.add(block, alpha=1 / scale))
    return whole, scale, zero


@cache
def has_kernels() -> bool:
    """Whether this CPU and this PyTorch have the operators, and they compute what they should.

    They are private, so any release may change them. Fast mode is then fp32.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    maps = torch.linspace(-1, 1, 64, device="cpu").float().view(1, 4, 4, 4)
    layer = nn.Conv2d(4, 4, 1, device="meta")
    layer.weight, bias = nn.Parameter(maps[0, 0, ..., None, None], False), maps[0, 3, 3]
    mode, weight = Int8(layer), layer.weight
    expected = (maps[:, None] * weight).sum(2) + bias[:, None, None]
    try:
        results = (
            (mode.linear(maps.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1), expected),
            (mode.convolve(layer, maps, lambda: (weight, bias), None, True), expected.relu()),
            (mode.convolve(layer, maps, lambda: (weight, bias), maps + 0, False), expected + maps),
        )
        return all(torch.allclose(*pair, atol=0.05) for pair in results)
    except (AttributeError, RuntimeError, TypeError):
        return False
