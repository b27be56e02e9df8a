"""The cross-attentions by which a branch of the decoder reads the scene."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from mmsgg.models.layers.attention import Attention
from mmsgg.models.structures import ImageFeatures
from mmsgg.registry import MODELS

SAMPLES = 2  # Along each side of a cell.


@dataclass
class Scene:
    """What the decoder reads: the predicate encoder's `image`, and the entities' features
    [B, N, D] and `boxes` [B, N, 4]."""

    image: ImageFeatures
    entities: Tensor
    boxes: Tensor


class Lookup(nn.Module):
    """A cross-attention: queries [B, Q, D], with any anchors [B, Q, 4], read the scene."""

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
        cells = F.dropout(cells, self.attention.dropout, self.training)
        spread = torch.einsum("bnqyx,bqxw->bnqyw", cells, columns)
        return torch.einsum("bnqyw,bqyh->bnqhw", spread, rows)


def roi_matrices(boxes: Tensor, image: ImageFeatures, size: int) -> tuple[Tensor, Tensor]:
    """RoIAlign of `boxes` [B, Q, 4], as `rows` [B, Q, S, h] and `columns` [B, Q, S, w].

    Bilinear sampling is linear and separable, so RoIAlign's S x S cells of a box on an h x w map
    are `rows @ map @ columns.T`. That needs no compiled op, exports to ONNX, and has a transpose.
    Boxes are fractions of the unpadded image, and no sample falls on the padding.
    """
    if image.padding is None:
        filled = torch.ones_like(image.tokens[..., 0], dtype=torch.bool)
    else:
        filled = ~image.padding
    filled = filled.unflatten(1, image.grid)
    left, top, right, bottom = bbox_cxcywh_to_xyxy(boxes).unbind(-1)
    return _axis(top, bottom, filled[:, :, 0], size), _axis(left, right, filled[:, 0], size)


def _axis(start: Tensor, end: Tensor, filled: Tensor, size: int) -> Tensor:
    """The sampling weights [B, Q, S, n] along one axis. `filled` [B, n] is false on padding."""
    extent = filled.sum(1)[:, None, None]
    steps = (torch.arange(size * SAMPLES, device=start.device) + 0.5) / (size * SAMPLES)
    points = (start[..., None] + (end - start)[..., None] * steps) * extent - 0.5
    points = torch.minimum(points.clamp(min=0), extent - 1)
    tokens = torch.arange(filled.shape[1], device=start.device)
    weights = (1 - (points[..., None] - tokens).abs()).clamp(min=0)
    return weights.unflatten(2, (size, SAMPLES)).mean(3)
