"""Forms of a model's code that trace with a symbolic image size, and give the same results.

Most of a model traces as it is. The exceptions keep sizes in tensors, which fixes or hides them.
"""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import MultiScaleDeformableAttention
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from mmdet.models.backbones.swin import ShiftWindowMSA
from mmdet.models.layers import AdaptivePadding, MSDeformAttnPixelDecoder
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmsgg.models.accelerate.host_sizes import FusedPixelDecoder


class SymbolicSizes(TorchFunctionMode):
    """Within this, a tensor that is made of sizes does not take the example's."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        if func is Tensor.new_tensor and not kwargs:
            return _numbers(args[1], args[0].dtype)
        if func is torch.as_tensor and kwargs and isinstance(args[0], list | tuple):
            return _numbers(args[0], kwargs["dtype"])
        return func(*args, **kwargs or {})


def _numbers(values: Any, dtype: torch.dtype) -> Tensor:
    """As `torch.tensor`, which would replace a symbolic size with the example's."""
    if isinstance(values, list | tuple):
        return torch.stack([_numbers(value, dtype) for value in values])
    return torch.scalar_tensor(values, dtype=dtype)


def _attend_deformably(
    layer: MultiScaleDeformableAttention,
    query: Tensor,
    query_pos: Tensor,
    reference_points: Tensor,
    spatial_shapes: list[tuple[int, int]],
    **unused: Any,
) -> Tensor:
    """The pixel decoder's self-attention on tokens [1, V, D], whose centres are [1, V, L, 2].

    GridSample is one ONNX operator, where our embedding bag would become a loop.
    """
    placed, shape = query + query_pos, (layer.num_heads, layer.num_levels, layer.num_points)
    offsets = layer.sampling_offsets(placed).unflatten(-1, (*shape, 2))
    cells = _numbers([grid[::-1] for grid in spatial_shapes], torch.float32)[:, None]
    locations = reference_points[:, :, None, :, None] + offsets / cells
    weights = layer.attention_weights(placed).unflatten(-1, (shape[0], -1)).softmax(-1)
    value = layer.value_proj(query).unflatten(-1, (shape[0], -1))
    parts = value, spatial_shapes, locations, weights.unflatten(-1, shape[1:])
    return layer.output_proj(multi_scale_deformable_attn_pytorch(*parts)) + query


def _pad_to_stride(layer: AdaptivePadding, maps: Tensor) -> Tensor:
    """Swin's padding before patches are cut or merged, without rounding through floats."""
    sides = zip(maps.shape[2:], layer.stride, layer.kernel_size, strict=True)
    below, right = ((side - 1) // step * step + kernel - side for side, step, kernel in sides)
    return F.pad(maps, (0, right, 0, below))


def _attend_in_windows(layer: ShiftWindowMSA, tokens: Tensor, grid: Sequence[int]) -> Tensor:
    """Swin's attention on one image's tokens [1, h * w, D].

    Sizes are stated as counts of windows. mmdet's nested remainders take the tracer minutes a
    layer to reason about.
    """
    size, shift, dims = layer.window_size, layer.shift_size, tokens.shape[-1]
    rows, columns = ((side + size - 1) // size for side in grid)

    def windows(cells: Tensor) -> Tensor:
        tiles = cells.reshape(rows, size, columns, size, cells.shape[-1]).transpose(1, 2)
        return tiles.reshape(rows * columns, size * size, cells.shape[-1])

    margins = 0, 0, 0, columns * size - grid[1], 0, rows * size - grid[0]
    cells, mask = F.pad(tokens.reshape(*grid, dims), margins), None
    if shift:
        cells = cells.roll((-shift, -shift), (0, 1))
        # The last windows hold cells from both edges, which must not see each other.
        y, x = ((torch.arange(n * size) >= n * size - shift).long() for n in (rows, columns))
        zones = windows((2 * y[:, None] + x)[..., None])
        mask = (zones != zones.mT) * -100.0
    tiles = layer.w_msa(windows(cells), mask=mask).reshape(rows, columns, size, size, dims)
    cells = tiles.transpose(1, 2).reshape(rows * size, columns * size, dims)
    if shift:
        cells = cells.roll((shift, shift), (0, 1))
    for axis, side in enumerate(grid):
        cells = cells.index_select(axis, torch.arange(side))
    return cells.flatten(0, 1)[None]


_FORMS: dict[type, Callable] = {
    MSDeformAttnPixelDecoder: FusedPixelDecoder.forward,
    AdaptivePadding: _pad_to_stride,
    ShiftWindowMSA: _attend_in_windows,
}


def make_traceable(module: nn.Module, forms: dict[type, Callable] = _FORMS) -> None:
    """Gives these forms to the layers of one model, which is then good only for export."""
    for kind, form in forms.items():
        if isinstance(module, kind):
            module.forward = MethodType(form, module)
    if isinstance(module, MSDeformAttnPixelDecoder):
        forms = {MultiScaleDeformableAttention: _attend_deformably}
    for child in module.children():
        make_traceable(child, forms)
