"""The layers of the predicate encoder and of the predicate node decoder."""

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

PARTS = ("subject", "object", "predicate")
Maps = dict[str, list[Tensor]]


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
        self.lookup.attention.dropout = self.self_attention.dropout
        self.norm = nn.LayerNorm(embed_dims)

    def forward(
        self,
        states: Tensor,
        position: Tensor,
        scene: Scene,
        anchors: Tensor | None = None,
        maps: list[Tensor] | None = None,
    ) -> Tensor:
        """Updates states [B, Q, D]. Adds the lookup's weights, averaged over heads, to `maps`."""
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
        """Returns class logits [B, Q, C + 1] and boxes [B, Q, 4], in fp32."""
        with torch.autocast(states.device.type, enabled=False):
            states = states.float()
            start = 0 if anchors is None else inverse_sigmoid(anchors, eps=1e-3)
            return self.classifier(states), (start + self.box(states)).sigmoid()

    @torch.no_grad()
    def copy(self, sources: Sequence[nn.Linear]) -> None:
        """Starts from a detector's class layer and any of its three box layers after that."""
        for own, source in zip([self.classifier, *self.box.layers], sources, strict=False):
            # A detector with sigmoid classes has no background row.
            own.weight[: source.out_features] = source.weight
            own.bias[: source.out_features] = source.bias


@MODELS.register_module()
class StructuralLayer(nn.Module):
    """A branch for each part, and a fusion of the indicators into the predicate (Eq. 5 to 8).

    Args:
        indicator: the lookup of the two indicator branches.
    """

    def __init__(self, embed_dims: int, layer_cfg: dict, indicator: dict) -> None:
        super().__init__()
        lookups = indicator, indicator, {"type": "ImageLookup"}
        self.branches = nn.ModuleList(DecoderLayer(embed_dims, layer_cfg, each) for each in lookups)
        # One matrix on the sum, as in Eq. 7, could not tell the subject from the object.
        self.subject = nn.Linear(embed_dims, embed_dims)
        self.object = nn.Linear(embed_dims, embed_dims, bias=False)

    def share_with(self, first: "StructuralLayer") -> None:
        """Takes the first layer's fusion and output norms. Both indicators use one norm."""
        for name in "subject", "object":
            _borrow(self, first, name)
        for branch, owner in zip(self.branches, (0, 0, 2), strict=True):
            _borrow(branch, first.branches[owner], "norm")

    def forward(
        self,
        states: Sequence[Tensor],
        positions: Tensor,
        scene: Scene,
        anchors: Sequence[Tensor | None],
        maps: Maps,
    ) -> list[Tensor]:
        """Updates the three states.

        Args:
            states: [B, Q, D] for each of PARTS, and `positions` [3, Q, D].
            anchors: [B, Q, 4] for each role, or None.
            maps: takes the cross-attention of the parts that it has a list for.
        """
        subject, object_, predicate = (
            branch(states[i], positions[i], scene, (*anchors, None)[i], maps.get(PARTS[i]))
            for i, branch in enumerate(self.branches)
        )
        return [subject, object_, predicate + (self.subject(subject) + self.object(object_)).relu()]


@MODELS.register_module()
class SharedLayer(nn.Module):
    """One branch on the image, whose state stands for all three parts."""

    def __init__(self, embed_dims: int, layer_cfg: dict) -> None:
        super().__init__()
        self.branch = DecoderLayer(embed_dims, layer_cfg, {"type": "ImageLookup"})

    def share_with(self, first: "SharedLayer") -> None:
        """Takes the first layer's output norm."""
        _borrow(self.branch, first.branch, "norm")

    def forward(
        self,
        states: Sequence[Tensor],
        positions: Tensor,
        scene: Scene,
        anchors: Sequence[Tensor | None],
        maps: Maps,
    ) -> list[Tensor]:
        state, position = sum(states) / 3, positions.sum(0) / 3**0.5
        return 3 * [self.branch(state, position, scene, maps=maps.get("predicate"))]


def _borrow(module: nn.Module, owner: nn.Module, name: str) -> None:
    """Makes `module` use the owner's child `name` without registering it, so that model files and
    optimisers see its weights once."""
    if module is not owner:
        delattr(module, name)
        vars(module)[name] = getattr(owner, name)
