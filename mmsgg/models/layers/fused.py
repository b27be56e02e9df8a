"""Faster forms of stock layers, with the same weights, outputs and gradients.

`fuse` changes the class of single instances. State dicts so keep mmdet's names and shapes, and
stock models in the same process are untouched.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from mmdet.models.layers.transformer import ConditionalAttention
from torch import Tensor, nn

from mmsgg.models.layers.deformable import FusedDeformableAttention

FFN_BLOCK = 2048  # Tokens.


class FoldedConv(nn.Conv2d):
    """Applies the batch norm after it, while that uses its running statistics, by scaling its own
    weights: far fewer values than the feature map has."""

    norm: tuple[nn.BatchNorm2d]  # In a tuple, so that it does not become a child.

    def forward(self, inputs: Tensor) -> Tensor:
        (norm,) = self.norm
        if norm.training:
            return super().forward(inputs)
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = -norm.running_mean if self.bias is None else self.bias - norm.running_mean
        weight = self.weight * scale[:, None, None, None]
        return self._conv_forward(inputs, weight, norm.bias + shift * scale)


class FoldedNorm(nn.BatchNorm2d):
    """The batch norm that a `FoldedConv` applies."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) if self.training else inputs


class UnweightedAttention(nn.MultiheadAttention):
    """mmcv discards the attention weights, and asking for them rules out the fused kernel."""

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        # On a CPU in bf16, the fused kernel's backward pass is two to eight times slower.
        plain = self.training and torch.is_autocast_enabled("cpu")
        options: dict[str, Any] = {"need_weights": plain, "average_attn_weights": not plain}
        return super().forward(*args, **(options | kwargs))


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
        """[B, Q, D'] queries, [B, K, D'] keys and [B, K, D] values; masks are true where hidden."""
        query, key, value = (
            each.unflatten(-1, (self.num_heads, -1)).transpose(1, 2) for each in (query, key, value)
        )
        hidden = attn_mask
        if hidden is not None and hidden.dim() == 3:
            hidden = hidden.unflatten(0, (-1, self.num_heads))
        if key_padding_mask is not None:
            padding = key_padding_mask[:, None, None]
            hidden = padding if hidden is None else hidden | padding
        # Cross-attention keys are twice as wide as values, and the CPU kernel needs them equal.
        width = value.shape[-1]
        attended = F.scaled_dot_product_attention(
            query,
            key,
            F.pad(value, (0, query.shape[-1] - width)),
            attn_mask=None if hidden is None else ~hidden,
            dropout_p=self.attn_drop.p if self.training else 0.0,
        )
        return self.out_proj(attended[..., :width].transpose(1, 2).flatten(2)), None


class BlockedFFN(FFN):
    """Takes many tokens in blocks on a CPU, where each large hidden layer would be fresh memory
    from the system, which costs as much to touch as to compute."""

    def forward(self, x: Tensor, identity: Tensor | None = None) -> Tensor:
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if traced or not x.is_cpu or identity is not None or x.shape[-2] <= FFN_BLOCK:
            return super().forward(x, identity)
        return torch.cat([FFN.forward(self, block) for block in x.split(FFN_BLOCK, -2)], -2)


def fuse(model: Any) -> Any:
    """Swaps the faster forms into `model`, and returns it."""
    for module in model.modules():
        if type(module) is ConditionalAttention:
            module.__class__ = FusedConditionalAttention
        elif type(module) is MultiScaleDeformableAttention:
            module.__class__ = FusedDeformableAttention
        elif type(module) is FFN and type(module.dropout_layer) is nn.Identity:
            module.__class__ = BlockedFFN
        elif isinstance(module, MultiheadAttention):
            module.attn.__class__ = UnweightedAttention
        for conv, norm in _conv_norm_pairs(module):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and _foldable(norm):
                conv.__class__, norm.__class__ = FoldedConv, FoldedNorm
                conv.norm = (norm,)  # type: ignore[assignment]
                conv.to(memory_format=torch.channels_last)
    return model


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
