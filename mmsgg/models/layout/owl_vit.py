"""OWL-ViT (Minderer et al., ECCV 2022), frozen, under a small network that learns a data set.

OWL-ViT finds objects by their names: each patch proposes a box, and scores it against the text
embedding of each class. It so knows most classes before it sees a label.
"""

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmsgg.models.layout.clip import ClipEncoder
from mmsgg.models.layout.refiner import Refiner, Trust
from mmsgg.registry import MODELS


@MODELS.register_module()
class OwlViT(BaseModule):
    """The sizes default to those of ViT-B/32.

    Args:
        num_queries: the patches that are kept, by their best match to any class name.
        embed_dims: of the refiner, whose hidden layer the relation head reads.
        trust: see `Trust`.
    """

    def __init__(
        self,
        num_classes: int,
        num_queries: int = 128,
        embed_dims: int = 256,
        dropout: float = 0.3,
        trust: float = 0.4,
        encoder: dict | None = None,
    ) -> None:
        super().__init__()
        self.num_queries, self.embed_dims = num_queries, embed_dims
        self.encoder = OwlEncoder(num_classes, num_queries, **encoder or {}).requires_grad_(False)
        self.refiner = Refiner(self.encoder.width, embed_dims, num_classes, dropout)
        self.trust = Trust(num_classes, trust)


class OwlEncoder(nn.Module):
    """The published network, with its class names as the embeddings `names` [C, text_dims]."""

    names: Tensor

    def __init__(
        self,
        num_classes: int,
        num_queries: int,
        image_size: int = 768,
        patch_size: int = 32,
        width: int = 768,
        num_layers: int = 12,
        text_dims: int = 512,
    ) -> None:
        super().__init__()
        self.num_queries, self.image_size, self.width = num_queries, image_size, width
        self.grid = image_size // patch_size
        self.patch_embedding = nn.Conv2d(3, width, patch_size, patch_size, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.position_embedding = nn.Embedding(self.grid**2 + 1, width)
        self.pre_layernorm, self.post_layernorm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.encoder = ClipEncoder(width, num_layers)
        self.layer_norm = nn.LayerNorm(width)
        outputs = {"dense0": text_dims, "logit_shift": 1, "logit_scale": 1}
        self.class_head = nn.ModuleDict({name: nn.Linear(width, n) for name, n in outputs.items()})
        outputs = {"dense0": width, "dense1": width, "dense2": 4}
        self.box_head = nn.ModuleDict({name: nn.Linear(width, n) for name, n in outputs.items()})
        self.register_buffer("names", F.normalize(torch.randn(num_classes, text_dims)))

    def train(self, mode: bool = True) -> "OwlEncoder":
        return super().train(False)

    def forward(self, pictures: Tensor) -> Tensor:
        """From [B, 3, S, S], each kept patch's features, corners and logits: [B, N, D + 4 + C]."""
        tokens = self._tokens(pictures)
        # bf16 has eight bits of precision, too few for box coordinates.
        with torch.autocast(pictures.device.type, enabled=False):
            logits = self._logits(tokens)
            # In patch order, so that a near tie does not reorder the queries.
            kept = logits.amax(2).topk(self.num_queries).indices.sort().values
            tokens, logits = (each.take_along_dim(kept[..., None], 1) for each in (tokens, logits))
            return torch.cat([tokens, self._corners(tokens, kept), logits], -1)

    def _tokens(self, pictures: Tensor) -> Tensor:
        patches = self.patch_embedding(pictures).flatten(2).mT.float()
        tokens = torch.cat([self.class_embedding.expand(len(patches), 1, -1), patches], 1)
        tokens = self.pre_layernorm(tokens + self.position_embedding.weight)
        tokens = self.post_layernorm(self.encoder(tokens))
        return self.layer_norm(tokens[:, 1:] * tokens[:, :1])

    def _logits(self, tokens: Tensor) -> Tensor:
        embedded, shift, scale = (layer(tokens) for layer in self.class_head.values())
        return (F.normalize(embedded, dim=-1) @ self.names.T + shift) * (F.elu(scale) + 1)

    def _corners(self, tokens: Tensor, patches: Tensor) -> Tensor:
        """A box starts as large as its patch, and centred on the patch's lower right corner."""
        ones = torch.ones_like(patches)
        cells = torch.stack([patches % self.grid + 1, patches // self.grid + 1, ones, ones], -1)
        start = (cells / self.grid + 1e-4).log() - (1e-4 - cells / self.grid).log1p()
        first, second, last = self.box_head.values()
        boxes = (last(F.gelu(second(F.gelu(first(tokens))))) + start).sigmoid()
        return bbox_cxcywh_to_xyxy(boxes).clamp(0, 1)
