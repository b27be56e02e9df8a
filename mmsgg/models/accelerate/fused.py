"""Faster forms of stock layers, with the same weights, outputs and gradients.

`fuse` changes the class of single instances, so state dicts keep mmdet's names and shapes, and
other models in the process are untouched.
"""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from mmcv.cnn import Linear
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from mmdet.models.layers import CdnQueryGenerator, MSDeformAttnPixelDecoder
from mmdet.models.layers.transformer import ConditionalAttention
from torch import Tensor, nn

from mmsgg.models.accelerate import int8
from mmsgg.models.accelerate.deformable import FusedDeformableAttention, takes_host_shapes
from mmsgg.models.accelerate.host_sizes import FusedCdnQueryGenerator, FusedPixelDecoder
from mmsgg.models.accelerate.onednn import convolve, is_traced, linear
from mmsgg.models.layers.attention import attend

FFN_BLOCK = 2048  # Tokens.
# Other packages' modules may rely on their layers in ways that `fuse` cannot know.
KNOWN_PACKAGES = ("torch", "mmengine", "mmcv", "mmdet", "mmsgg")


class FusedLinear(nn.Linear):
    """A linear layer on the faster of the CPU's kernels."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class FoldedConv(nn.Conv2d):
    """Applies any batch norm after it, while that uses its running statistics, by scaling its own
    weights: far fewer values than the feature map has. Nothing is kept between passes, so new
    weights take effect however they are written."""

    norms: tuple[nn.BatchNorm2d, ...] = ()  # In a tuple, so that it does not become a child.

    @property
    def folds(self) -> bool:
        return bool(self.norms) and not self.norms[0].training

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        plain = self.padding_mode == "zeros" and not isinstance(self.padding, str)
        if plain and (mode := int8.serving(inputs, self.weight)):
            return mode.convolve(self, inputs, self._folded, shortcut, relu)
        return convolve(self, inputs, *self._folded(), shortcut, relu)

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if self.folds:
            (norm,) = self.norms
            assert norm.running_var is not None and norm.running_mean is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = -norm.running_mean if bias is None else bias - norm.running_mean
            weight, bias = weight * scale[:, None, None, None], norm.bias + shift * scale
        return weight, bias


class FoldedNorm(nn.BatchNorm2d):
    """The batch norm that a `FoldedConv` applies."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) if self.training else inputs


class FusedBottleneck(Bottleneck):
    """Leaves its shortcut and its ReLUs to the convolutions, which saves four passes over maps."""

    def forward(self, x: Tensor) -> Tensor:
        convs = self.conv1, self.conv2, self.conv3
        if self.with_cp or self.with_plugins or not all(getattr(c, "folds", 0) for c in convs):
            return super().forward(x)
        shortcut = x if self.downsample is None else self.downsample(x)
        return self.conv3(self.conv2(self.conv1(x, relu=True), relu=True), shortcut, relu=True)


class UnweightedAttention(nn.MultiheadAttention):
    """mmcv discards the attention weights, and asking for them rules out the fused kernel."""

    def forward(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> tuple[Tensor, None]:
        """Attends with queries [Q, B, D] to keys and values [K, B, D], giving [Q, B, D]."""
        # Not `chunk`, which an exported file would run each time, and so could not quantise.
        parts = (each.unflatten(0, (3, -1)) for each in (self.in_proj_weight, self.in_proj_bias))
        query, key, value = (
            linear(*each).unflatten(-1, (self.num_heads, -1)).permute(1, 2, 0, 3)
            for each in zip((query, key, value), *parts, strict=True)
        )
        mask = _joint_mask(attn_mask, key_padding_mask, self.num_heads)
        attended = attend(query, key, value, mask, self.dropout * self.training)
        joined = attended.permute(2, 0, 1, 3).flatten(2).contiguous()
        return linear(joined, self.out_proj.weight, self.out_proj.bias), None


class FusedConditionalAttention(ConditionalAttention):
    """DAB-DETR's attention through the fused kernel."""

    def forward_attn(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> tuple[Tensor, None]:
        """Attends with queries [B, Q, D'] to keys [B, K, D'] and values [B, K, D]."""
        query, key, value = (
            each.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for each in (query, key, value)
        )
        mask = _joint_mask(attn_mask, key_padding_mask, self.num_heads)
        attended = attend(query, key, value, mask, self.attn_drop.p * self.training)
        return self.out_proj(attended.transpose(1, 2).flatten(2)), None


def _joint_mask(mask: Tensor | None, padding: Tensor | None, heads: int) -> Tensor | None:
    """Joins an attention `mask` [Q, K] or [B * heads, Q, K] and a `padding` mask [B, K] into one
    that broadcasts to [B, heads, Q, K]. All are true where a query may not see a key."""
    if mask is not None and mask.dim() == 3:
        mask = mask.unflatten(0, (-1, heads))
    if padding is None:
        return mask
    return padding[:, None, None] if mask is None else mask | padding[:, None, None]


class BlockedFFN(FFN):
    """Takes many tokens in blocks on a CPU, where each large hidden layer would be fresh memory
    from the system, which costs as much to touch as to compute."""

    def forward(self, x: Tensor, identity: Tensor | None = None) -> Tensor:
        if is_traced() or not x.is_cpu or identity is not None or x.shape[-2] <= FFN_BLOCK:
            return super().forward(x, identity)
        return torch.cat([FFN.forward(self, block) for block in x.split(FFN_BLOCK, -2)], -2)


_FASTER: dict[type, type] = {
    nn.Linear: FusedLinear,
    Linear: FusedLinear,
    nn.Conv2d: FoldedConv,
    Bottleneck: FusedBottleneck,
    ConditionalAttention: FusedConditionalAttention,
    MultiScaleDeformableAttention: FusedDeformableAttention,
    CdnQueryGenerator: FusedCdnQueryGenerator,
}


def fuse(model: Any) -> Any:
    """Swaps the faster forms into `model`, and returns it.

    A module of a user's own class stays as it is, with all that it holds. `MMSGG_FUSE=0` in the
    environment leaves every module as it is.
    """
    if os.environ.get("MMSGG_FUSE") == "0":
        return model
    for module in _known_modules(model):
        for conv, norm in _conv_norm_pairs(module):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and _foldable(norm):
                conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                conv.norms = (norm,)  # type: ignore[assignment]
                conv.to(memory_format=torch.channels_last)
        if type(module) in _FASTER:
            module.__class__ = _FASTER[type(module)]
        elif type(module) is FFN and type(module.dropout_layer) is nn.Identity:
            module.__class__ = BlockedFFN
        elif type(module) is MultiheadAttention and _is_plain(module.attn):
            module.attn.__class__ = UnweightedAttention
    for module in _known_modules(model):
        if type(module) is MSDeformAttnPixelDecoder and takes_host_shapes(module):
            module.__class__ = FusedPixelDecoder
    return model


def _known_modules(module: nn.Module) -> Iterator[Any]:
    """As `module.modules()`, without entering any class from outside `KNOWN_PACKAGES`."""
    if type(module).__module__.partition(".")[0] in KNOWN_PACKAGES:
        yield module
        for child in module.children():
            yield from _known_modules(child)


def _is_plain(attention: nn.MultiheadAttention) -> bool:
    """Whether it has none of the options that `UnweightedAttention` leaves out."""
    packed = attention.in_proj_weight is not None and attention.in_proj_bias is not None
    extended = attention.bias_k is not None or attention.add_zero_attn
    return type(attention) is nn.MultiheadAttention and packed and not extended


def _conv_norm_pairs(module: Any) -> list[tuple[nn.Module, nn.Module]]:
    """The children of `module` that are known to run one straight after the other."""
    if type(module) is nn.Sequential:
        return list(pairwise(module))
    if type(module) in (ResNet, BasicBlock, Bottleneck):
        numbers = [n for n in (1, 2, 3) if hasattr(module, f"conv{n}")]
        return [(getattr(module, f"conv{n}"), getattr(module, f"norm{n}")) for n in numbers]
    return []


def _foldable(norm: nn.BatchNorm2d) -> bool:
    # A norm that learns may be replaced by SyncBN, which would then be applied twice.
    return norm.affine and norm.track_running_stats and not norm.weight.requires_grad
