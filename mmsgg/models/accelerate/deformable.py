"""Multi-scale deformable attention that needs no compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.ops import multi_scale_deform_attn
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttention,
    MultiScaleDeformableAttnFunction,
)
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mmsgg.models.transfers import upload
from mmsgg.upstream.compiled_ops import has_compiled_ops

#: The height and width of each of L levels. As a tensor on a GPU, they cost the host a wait.
Shapes = Tensor | Sequence[Sequence[int]]
# CUDA's gradient of the sample weights numbers its threads, 32 to a sample, with a 32-bit integer.
MAX_SAMPLES = 2**25
# A private operator. Without it, `embedding_bag` computes its own gradients, more slowly.
_WEIGHT_GRADIENT = getattr(torch.ops.aten, "_embedding_bag_per_sample_weights_backward", None)

if not has_compiled_ops():
    # Layers that are not fused would call the missing op on a GPU, and not mmcv's PyTorch version.
    multi_scale_deform_attn.IS_CUDA_AVAILABLE = False


def sample_deformably(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of bilinear samples, as one `embedding_bag` over their corners.

    mmcv's PyTorch version holds every sample in memory before it sums them.

    Args:
        value: [B, V, H, d] the cells of L levels, each flattened row by row, for H heads.
        locations: [B, Q, H, L, K, 2] x and y of K points, as fractions of their level.
        weights: [B, Q, H, L, K].

    Returns:
        [B, Q, H * d].
    """
    batch, queries, heads, _, points = weights.shape
    sizes = _on_host(shapes)
    table, cells = _bordered(value, sizes.tolist()), (sizes + 3).prod(1)
    # One entry for each (level, point), so that every operation below runs along that axis.
    by_level = np.vstack([sizes.T, cells.cumsum() - cells])
    height, width, start = upload(by_level.repeat(points, 1), value, torch.int32)
    planes = torch.arange(batch * heads, dtype=torch.int32, device=value.device) * table.shape[2]

    x, y = locations.flatten(3, 4).unbind(-1)
    (column, right), (row, lower) = _cell(x, width), _cell(y, height)
    pitch = width + 3
    first = row * pitch + column + (start + planes.view(batch, 1, heads, 1))
    corners = first[..., None, :] + torch.stack([0 * pitch, 0 * pitch + 1, pitch, pitch + 1])
    weights = weights.flatten(3)
    lower = weights * lower
    upper = weights - lower
    upper_right, lower_right = upper * right, lower * right
    shares = torch.cat([upper - upper_right, upper_right, lower - lower_right, lower_right], -1)
    sums = _weighted_sums(
        corners.view(-1, shares.shape[-1]), table.flatten(0, 2), shares.flatten(0, 2)
    )
    return sums.view(batch, queries, -1)


def _on_host(shapes: Shapes) -> np.ndarray:
    return np.array(shapes.tolist() if isinstance(shapes, Tensor) else shapes)


def _weighted_sums(rows: Tensor, table: Tensor, shares: Tensor) -> Tensor:
    """The sums [N, d] of `rows` [N, K] of `table` [T, d], weighted by `shares` [N, K]."""
    if rows.numel() > MAX_SAMPLES:
        halves = zip(rows.chunk(2), shares.chunk(2), strict=True)
        return torch.cat([_weighted_sums(each, table, share) for each, share in halves])
    if _WEIGHT_GRADIENT is None:
        return F.embedding_bag(rows, table, per_sample_weights=shares, mode="sum")
    return _Bags.apply(rows, table, shares)


class _Bags(torch.autograd.Function):
    """`_weighted_sums` with a faster backward pass.

    The table's gradient is the same kind of sum, with a bag for each of its rows. PyTorch's own
    adds one row at a time, and takes several times as long.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, table: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(rows, table, shares)
        return F.embedding_bag(rows, table.detach(), per_sample_weights=shares.detach(), mode="sum")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        (rows, table, shares), gradient = ctx.saved_tensors, gradient.contiguous()
        bags = torch.arange(len(rows), dtype=rows.dtype, device=rows.device)
        bag_of = bags[:, None].expand_as(rows).flatten()
        assert _WEIGHT_GRADIENT is not None
        of_shares = _WEIGHT_GRADIENT(
            gradient, table, rows.flatten(), bags * rows.shape[1], bag_of, 0
        )
        ranked, order = rows.flatten().sort(stable=True)
        every = torch.arange(len(table), dtype=rows.dtype, device=rows.device)
        of_table = F.embedding_bag(
            bag_of.index_select(0, order),
            gradient,
            torch.searchsorted(ranked, every, out_int32=True),
            per_sample_weights=shares.detach().flatten().index_select(0, order),
            mode="sum",
        )
        return None, of_table, of_shares.view_as(shares)


def _bordered(value: Tensor, shapes: list[list[int]]) -> Tensor:
    """The levels [B, H, V', d] in a border of zeros, one cell before and two after, so that no
    corner needs a bounds check."""
    levels = value.transpose(1, 2).split([height * width for height, width in shapes], dim=2)
    padded = [
        F.pad(level.unflatten(2, shape), (0, 0, 1, 2, 1, 2)).flatten(2, 3)
        for level, shape in zip(levels, shapes, strict=True)
    ]
    return torch.cat(padded, dim=2)


def _cell(fraction: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The bordered level's cell before each coordinate, and the distance from that cell."""
    position = (fraction * size + 0.5).clamp(0 * size, size + 1)
    # A NaN must reach the output, where it is reported, and not the indices.
    cell = position.detach().nan_to_num().floor_()
    return cell.int(), position - cell


class FusedDeformableAttention(MultiScaleDeformableAttention):
    """mmcv's layer, on its CUDA op where that is installed and on `sample_deformably` elsewhere.

    Both sample in fp32: bf16 cannot tell neighbouring cells of a large level apart.
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        *,
        reference_points: Tensor,
        spatial_shapes: Shapes,
        **kwargs: Any,
    ) -> Tensor:
        value = query if value is None else value
        identity = query if identity is None else identity
        query = query if query_pos is None else query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)
        cells = self.value_proj(value)
        if key_padding_mask is not None:
            cells = cells.masked_fill(key_padding_mask[..., None], 0.0)
        cells = _widened(cells).unflatten(-1, (self.num_heads, -1))
        shapes = _on_host(spatial_shapes)
        locations = self._locations(query, reference_points, shapes)
        weights = _widened(self.attention_weights(query)).unflatten(-1, (self.num_heads, -1))
        # Along an outer axis, since a CPU does not vectorise a softmax over a dozen values.
        weights = weights.flatten(1, 2).mT.softmax(1).mT.contiguous().view(locations.shape[:-1])
        if _has_kernel(cells):
            starts = shapes.prod(1).cumsum() - shapes.prod(1)
            levels = (upload(each, cells, torch.long) for each in (shapes, starts))
            attended = MultiScaleDeformableAttnFunction.apply(
                cells, *levels, locations, weights, self.im2col_step
            )
        else:
            attended = sample_deformably(cells, shapes.tolist(), locations, weights)
        output = self.output_proj(attended)
        return self.dropout(output if self.batch_first else output.transpose(0, 1)) + identity

    def _locations(self, query: Tensor, references: Tensor, shapes: np.ndarray) -> Tensor:
        """Places [B, Q, H, L, K, 2], around points or boxes `references` [B, Q, L, 2 or 4]."""
        offsets = _widened(self.sampling_offsets(query)).unflatten(-1, (self.num_heads, -1))
        references = _widened(references)[:, :, None]
        if references.shape[-1] == 2:
            steps = upload(1 / shapes[:, ::-1], offsets)
        else:
            steps = references[..., 2:] * (0.5 / self.num_points)
        # Written out for each point, since broadcasting along a last axis of two is slow.
        centres, steps = (
            torch.cat([pairs] * self.num_points, -1).flatten(-2)
            for pairs in (references[..., :2], steps)
        )
        locations = torch.addcmul(centres, offsets, steps)
        return locations.unflatten(-1, (self.num_levels, self.num_points, 2))


def takes_host_shapes(module: nn.Module) -> bool:
    """Whether its attention layers are all ours, and so take `Shapes` as numbers."""
    layers = [each for each in module.modules() if hasattr(each, "sampling_offsets")]
    return bool(layers) and all(type(each) is FusedDeformableAttention for each in layers)


def _has_kernel(cells: Tensor) -> bool:
    return cells.is_cuda and has_compiled_ops()


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
