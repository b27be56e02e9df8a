"""The layers that SGTR's parts are made of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.models.layers import MLP, coordinate_to_encoding, inverse_sigmoid
from torch import Tensor, nn

from mmsgg.models.layers.attention import TransformerLayer
from mmsgg.models.sgtr.lookups import Scene
from mmsgg.models.structures import ImageFeatures
from mmsgg.registry import MODELS


class BoxCode(nn.Linear):
    """A projected sine code of boxes: [B, N, 4] to [B, N, D]. No gradient reaches the boxes."""

    def __init__(self, embed_dims: int) -> None:
        super().__init__(embed_dims, embed_dims)

    def forward(self, boxes: Tensor) -> Tensor:
        code = coordinate_to_encoding(boxes.detach(), self.in_features // 4, temperature=20)
        return super().forward(code)


class PredicateEncoder(nn.Module):
    """Refines the detector's image features for predicates."""

    def __init__(self, embed_dims: int, layer_cfg: dict, num_layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            TransformerLayer(embed_dims, **layer_cfg) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(embed_dims) if num_layers else nn.Identity()

    def forward(self, image: ImageFeatures) -> ImageFeatures:
        tokens = image.tokens
        layer: Any
        for layer in self.layers:
            tokens = layer.feed_forward(layer.attend_to_self(tokens, image.position, image.padding))
        return replace(image, tokens=self.norm(tokens))


class DecoderLayer(TransformerLayer):
    """Self-attention, a `lookup` in the scene and a feed-forward network, then a layer norm."""

    def __init__(self, embed_dims: int, layer_cfg: dict, lookup: dict) -> None:
        super().__init__(embed_dims, **layer_cfg)
        sizes = {"embed_dims": embed_dims, "num_heads": layer_cfg["num_heads"]}
        self.lookup_norm = nn.LayerNorm(embed_dims)
        self.lookup = MODELS.build(lookup, default_args=sizes)
        self.norm = nn.LayerNorm(embed_dims)

    def forward(
        self,
        states: Tensor,
        position: Tensor,
        scene: Scene,
        anchors: Tensor | None = None,
        maps: list[Tensor] | None = None,
    ) -> Tensor:
        """[B, Q, D] to [B, Q, D]. Appends the lookup's weights, averaged over heads, to `maps`."""
        states = self.attend_to_self(states, position)
        query = self.lookup_norm(states) + position
        if maps is not None:
            maps.append(self.lookup.weights(query, scene, anchors).mean(1))
        states = states + self.dropout(self.lookup(query, scene, anchors))
        return self.norm(self.feed_forward(states))


class IndicatorOutput(nn.Module):
    """One role's class and box, shared by all layers. With anchors, the box is a correction."""

    def __init__(self, embed_dims: int, num_classes: int, anchored: bool) -> None:
        super().__init__()
        self.classifier = nn.Linear(embed_dims, num_classes + 1)
        self.box = MLP(embed_dims, embed_dims, 4, num_layers=3)
        if anchored:
            nn.init.normal_(self.box.layers[-1].weight, std=1e-3)
            nn.init.zeros_(self.box.layers[-1].bias)

    def forward(self, states: Tensor, anchors: Tensor | None) -> tuple[Tensor, Tensor]:
        """Class logits [B, Q, C + 1] and boxes [B, Q, 4], in fp32."""
        with torch.autocast(states.device.type, enabled=False):
            states = states.float()
            start = 0 if anchors is None else inverse_sigmoid(anchors, eps=1e-3)
            return self.classifier(states), (start + self.box(states)).sigmoid()

    @torch.no_grad()
    def copy(self, sources: Sequence[nn.Linear]) -> None:
        """Starts from a detector's class layer and, if they follow, its three box layers."""
        for own, source in zip([self.classifier, *self.box.layers], sources, strict=False):
            # A detector with sigmoid classes has no row for no object.
            own.weight[: source.out_features] = source.weight
            own.bias[: source.out_features] = source.bias
