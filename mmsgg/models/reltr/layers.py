"""RelTR's triplet decoder. It has T triplet queries, each with a subject state and an object state.

Both are kept in one tensor [B, 2T, D]: first all subjects, then all objects.
"""

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from torch import Tensor, nn

from mmsgg.models.structures import ImageFeatures


class AttentionBlock(MultiheadAttention):
    """Attention, a shortcut and a layer norm."""

    def __init__(self, embed_dims: int, num_heads: int, dropout: float) -> None:
        super().__init__(embed_dims, num_heads, dropout, dropout, None, batch_first=True)
        self.norm = nn.LayerNorm(embed_dims)

    def forward(
        self,
        states: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        padding: Tensor | None = None,
    ) -> Tensor:
        """Updates `states` [B, Q, D] with what `query` [B, Q, D] finds in `value` [B, K, D]."""
        return self.norm(super().forward(query, key, value, states, key_padding_mask=padding))

    @torch.no_grad()
    def weights(self, query: Tensor, key: Tensor, padding: Tensor | None) -> Tensor:
        """The attention weights [B, Q, K], averaged over the heads."""
        projections = self.attn.in_proj_weight.chunk(3), self.attn.in_proj_bias.chunk(3)
        query, key = (
            F.linear(*each).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
            for each in zip((query, key), *projections, strict=False)
        )
        logits = (query * query.shape[-1] ** -0.5 @ key.mT).float()
        if padding is not None:
            logits = logits.masked_fill(padding[:, None, None], -torch.inf)
        return logits.softmax(-1).mean(1)


class RoleBranch(nn.Module):
    """Updates the subjects or the objects: from the image, then from the detected entities."""

    def __init__(
        self, embed_dims: int, num_heads: int, feedforward_channels: int, dropout: float
    ) -> None:
        super().__init__()
        self.visual = AttentionBlock(embed_dims, num_heads, dropout)
        self.entity = AttentionBlock(embed_dims, num_heads, dropout)
        self.ffn = FFN(embed_dims, feedforward_channels, ffn_drop=dropout)
        self.norm = nn.LayerNorm(embed_dims)

    def forward(
        self,
        states: Tensor,
        position: Tensor,
        image: ImageFeatures,
        entities: Tensor,
        with_map: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """The new states [B, T, D] and, if `with_map`, their attention maps [B, T, h, w]."""
        query, key = states + position, image.tokens + image.position
        states = self.visual(states, query, key, image.tokens, image.padding)
        states = self.entity(states, states + position, entities, entities)
        states = self.norm(self.ffn(states))
        if not with_map:
            return states, None
        return states, self.visual.weights(query, key, image.padding).unflatten(-1, image.grid)


class TripletLayer(nn.Module):
    """Self-attention among all subjects and objects, and then one branch for each role."""

    def __init__(
        self,
        embed_dims: int,
        num_heads: int = 8,
        feedforward_channels: int = 2048,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.coupled = AttentionBlock(embed_dims, num_heads, dropout)
        self.branches = nn.ModuleList(
            RoleBranch(embed_dims, num_heads, feedforward_channels, dropout) for _ in range(2)
        )
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)

    def forward(
        self,
        states: Tensor,
        position: Tensor,
        roles: Tensor,
        image: ImageFeatures,
        entities: Tensor,
        with_maps: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """The new states [B, 2T, D] and, if `with_maps`, their attention maps [B, T, 2, h, w].

        Args:
            position: [T, D], which the subject and the object of a triplet share.
            roles: [2, D], which tell subjects from objects in the self-attention.
            entities: [B, N, D] the output of the detector's decoder layer at the same depth.
        """
        placed = states + (position + roles[:, None]).flatten(0, 1)
        halves = self.coupled(states, placed, placed, states).chunk(2, dim=1)
        updated, maps = zip(
            *(
                branch(half, position, image, entities, with_maps)
                for branch, half in zip(self.branches, halves, strict=True)
            ),
            strict=True,
        )
        return torch.cat(updated, 1), torch.stack(maps, 2) if with_maps else None


class MapEncoder(nn.Module):
    """Describes a triplet's layout, from where its subject and its object look in the image.

    Args:
        size: the side to which the attention maps are resized.
        channels: of the two convolutions.
        dims: of the two linear layers.
    """

    def __init__(
        self,
        size: int = 28,
        channels: tuple[int, int] = (64, 32),
        dims: tuple[int, int] = (512, 128),
    ) -> None:
        super().__init__()
        self.size, self.out_dims = size, dims[1]
        self.convs = nn.Sequential(
            nn.Conv2d(2, channels[0], 3, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels[0]),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(*channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels[1]),
        )
        side = (size + 7) // 4  # After the two strides.
        self.fcs = nn.Sequential(
            nn.Linear(channels[1] * side**2, dims[0]), nn.ReLU(inplace=True), nn.Linear(*dims)
        )

    def forward(self, maps: Tensor) -> Tensor:
        """Turns attention maps [..., 2, h, w] into features [..., out_dims]."""
        resized = F.interpolate(maps.flatten(0, -4), (self.size, self.size))
        encoded = self.convs(resized)
        return self.fcs(encoded.flatten(1)).unflatten(0, maps.shape[:-3])
