"""Forms of a model's code that trace with a symbolic picture size, and give the same results.

Most of a model traces as it is. The exceptions keep sizes in tensors, which fixes or hides them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from mmdet.models.layers import MSDeformAttnPixelDecoder
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmsgg.models.layers import deformable


class _Operations(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        if func is Tensor.new_tensor and not kwargs:
            return _numbers(args[1], args[0].dtype)
        if func is Tensor.view and args[0].dtype == torch.bool and args[1] is torch.uint8:
            return args[0].to(torch.uint8)  # ONNX cannot reinterpret bytes.
        return func(*args, **kwargs or {})


def _numbers(values: Any, dtype: torch.dtype) -> Tensor:
    """As `torch.tensor`, which would replace a symbolic size with the example's."""
    if isinstance(values, list | tuple):
        return torch.stack([_numbers(value, dtype) for value in values])
    return torch.scalar_tensor(values, dtype=dtype)


def _decode_pixels(
    decoder: MSDeformAttnPixelDecoder, maps: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Mask2Former's pixel decoder for one picture, with the levels' sizes kept as numbers."""
    split = decoder.num_input_levels - decoder.num_encoder_levels
    fine, coarse = maps[:split], maps[split:][::-1]
    grids = [(each.shape[2], each.shape[3]) for each in coarse]
    tokens, positions, centres = [], [], []
    for level, (each, grid) in enumerate(zip(coarse, grids, strict=True)):
        code = decoder.postional_encoding(None, input=each).flatten(2).mT
        positions.append(code + decoder.level_encoding.weight[level])
        tokens.append(decoder.input_convs[level](each).flatten(2).mT)
        y, x = torch.meshgrid(*((torch.arange(n) + 0.5) / n for n in grid), indexing="ij")
        centres.append(torch.stack([x, y], dim=-1).flatten(0, 1))

    def sample(value: Tensor, _: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        # GridSample is one ONNX operator, where an embedding bag would become a loop.
        return multi_scale_deformable_attn_pytorch(value, grids, locations, weights)

    with patch.object(deformable, "sample_deformably", sample):
        memory = decoder.encoder(
            query=torch.cat(tokens, dim=1),
            query_pos=torch.cat(positions, dim=1),
            key_padding_mask=None,
            spatial_shapes=_numbers(grids, torch.long),
            reference_points=torch.cat(centres)[None, :, None],
            level_start_index=None,
            valid_ratios=None,
        )
    levels = memory.mT.split([height * width for height, width in grids], dim=2)
    outputs = [level.unflatten(2, grid) for level, grid in zip(levels, grids, strict=True)]
    for level in reversed(range(split)):
        lateral = decoder.lateral_convs[level](fine[level])
        above = F.interpolate(outputs[-1], lateral.shape[2:], mode="bilinear")
        outputs.append(decoder.output_convs[level](lateral + above))
    return decoder.mask_feature(outputs[-1]), outputs[: decoder.num_outs]


@contextmanager
def traceable() -> Iterator[None]:
    """Puts these forms in place for one forward pass."""
    with _Operations(), patch.object(MSDeformAttnPixelDecoder, "forward", _decode_pixels):
        yield
