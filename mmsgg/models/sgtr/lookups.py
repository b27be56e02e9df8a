"""The cross-attentions by which a branch of the decoder reads the scene."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mmsgg.models.layers.attention import Attention
from mmsgg.models.sgtr.roi import roi_matrices
from mmsgg.models.structures import ImageFeatures
from mmsgg.registry import MODELS


@dataclass
class Scene:
    """The predicate encoder's `image`, and `entities` [B, N, D] with their boxes coded in."""

    image: ImageFeatures
    entities: Tensor


class Lookup(nn.Module):
    """Maps queries [B, Q, D], the scene and any anchors [B, Q, 4] to [B, Q, D]."""

    needs_anchors = False

    def __init__(self, embed_dims: int, num_heads: int) -> None:
        super().__init__()
        self.attention = Attention(embed_dims, num_heads)

    def weights(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        """Where each head looks: [B, heads, Q, h, w] on the image, or [B, heads, Q, N]."""
        raise NotImplementedError


@MODELS.register_module()
class EntityLookup(Lookup):
    """Attends to the entities (Eq. 6)."""

    def forward(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        return self.attention(query, scene.entities, scene.entities)

    def weights(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        return self.attention.weights(query, scene.entities)


@MODELS.register_module()
class ImageLookup(Lookup):
    """Attends to the whole image (Eq. 5)."""

    def forward(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        image = scene.image
        return self.attention(query, image.tokens + image.position, image.tokens, image.padding)

    def weights(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        image = scene.image
        weights = self.attention.weights(query, image.tokens + image.position, image.padding)
        return weights.unflatten(-1, image.grid)


@MODELS.register_module()
class RoILookup(Lookup):
    """Each query attends to the `size` x `size` RoIAlign cells of its own anchor (Eq. 18 to 21).

    RoIAlign is linear, so pooling a query's logits on the image gives the logits of the pooled
    tokens, and spreading the cells' weights back gives their weighted sum. The result is the same,
    but Q x size^2 tokens are never built or projected.
    """

    needs_anchors = True

    def __init__(self, embed_dims: int, num_heads: int, size: int = 7) -> None:
        super().__init__(embed_dims, num_heads)
        self.size = size

    def forward(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        values = self.attention.split(self.attention.value(scene.image.tokens))
        return self.attention.join(self.weights(query, scene, anchors).flatten(-2) @ values)

    def weights(self, query: Tensor, scene: Scene, anchors: Tensor | None) -> Tensor:
        assert anchors is not None
        image = scene.image
        rows, columns = roi_matrices(anchors, image, self.size)
        logits = self.attention.logits(query, image.tokens + image.position)
        logits = torch.einsum("bnqhw,bqyh->bnqyw", logits.unflatten(-1, image.grid), rows)
        cells = torch.einsum("bnqyw,bqxw->bnqyx", logits, columns)
        cells = cells.flatten(-2).softmax(-1).view_as(cells)
        spread = torch.einsum("bnqyx,bqxw->bnqyw", cells, columns)
        return torch.einsum("bnqyw,bqyh->bnqhw", spread, rows)
