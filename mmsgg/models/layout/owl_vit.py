"""OWL-ViT (Minderer et al., ECCV 2022), frozen, under small networks that correct its scores.

OWL-ViT finds objects by their names: each patch proposes a box, and scores it against the text
embedding of each class. So it knows most classes before it sees a label.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmsgg.models.layout import fast_encoder
from mmsgg.models.layout.calibrator import Calibrator
from mmsgg.models.layout.clip import ClipEncoder
from mmsgg.models.layout.refiner import Refiner, Trust
from mmsgg.registry import MODELS

# A thing's logit falls by the first for being of one class among many. The second is below any.
ONE_OF_MANY, NEVER = 3.0, -1e4


class Patches(NamedTuple):
    """All that OWL-ViT makes of B images of N patches, whatever the vocabulary.

    Attributes:
        tokens: [B, N, width].
        corners: [B, N, 4] of each patch's box, as fractions of the image.
        embedded: [B, N, text_dims] unit vectors, to compare with names.
        shift, scale: [B, N, 1], which turn that comparison into a logit.
    """

    tokens: Tensor
    corners: Tensor
    embedded: Tensor
    shift: Tensor
    scale: Tensor

    def logits(self, names: Tensor) -> Tensor:
        """OWL-ViT's own logits [B, N, C] for the embeddings `names` [C, text_dims]."""
        return (self.embedded @ names.T + self.shift) * self.scale

    def best(self, scores: Tensor, count: int) -> "Patches":
        """Those with the best `scores` [B, N]. They keep their order, even after a near tie."""
        kept = scores.topk(count).indices.sort().values
        return Patches(
            *(each.gather(1, kept[..., None].expand(-1, -1, each.shape[2])) for each in self)
        )


@MODELS.register_module()
class OwlViT(BaseModule):
    """The sizes default to those of ViT-B/32.

    Args:
        num_queries: the number of patches that are `kept`.
        embed_dims: of the refiner, whose hidden layer the relation head reads.
        trust: see `Trust`.
        calibrator: the sizes of the built-in model's `Calibrator`, which stays frozen.
        adapts: whether there is a refiner, which learns a data set's own classes.
    """

    def __init__(
        self,
        num_classes: int,
        num_queries: int = 128,
        embed_dims: int = 256,
        dropout: float = 0.3,
        trust: float = 0.4,
        encoder: dict | None = None,
        calibrator: dict | None = None,
        adapts: bool = True,
    ) -> None:
        super().__init__()
        self.fast_by_default = (
            not encoder
        )  # At ViT-B/32's sizes, it was measured to cost no recall.
        self.encoder = OwlEncoder(num_classes, **encoder or {}).requires_grad_(False)
        width, text_dims = self.encoder.width, self.encoder.names.shape[1]
        self.num_queries, self.embed_dims = num_queries, embed_dims if adapts else text_dims
        self.calibrator = self.refiner = self.trust = None
        if calibrator:
            self.calibrator = Calibrator(width, text_dims, **calibrator).requires_grad_(False)
        if adapts:
            self.refiner = Refiner(width, embed_dims, num_classes, dropout)
            self.trust = Trust(num_classes, trust)

    def stand_ins(self) -> dict[str, dict[str, Tensor]]:
        """The built-in model's file has no refiner, and older files have no calibrator."""
        return stand_ins(self, "calibrator", ["refiner", "trust"])

    def kept(self, patches: Patches, names: Tensor) -> Patches:
        """The `num_queries` patches that match any name best. With a refiner, `nameless` is one."""
        scores = patches.logits(names).amax(2)
        if self.refiner:
            scores = scores.maximum(self.nameless(patches)[..., 0])
        return patches.best(scores, self.num_queries)

    def nameless(self, patches: Patches) -> Tensor:
        """[B, N, 1] the logits from which a class starts whose name means nothing, as "SKU-7"."""
        if not self.calibrator:
            return torch.full_like(patches.shift, NEVER)
        logits = self.calibrator.anything(patches) - ONE_OF_MANY
        return logits.where(self.calibrator.rivalry > 0, NEVER)

    def calibrated(self, patches: Patches, names: Tensor) -> Tensor:
        """The logits [B, N, C] of `names`, before any refining."""
        return self.calibrator(patches, names) if self.calibrator else patches.logits(names)

    def unknown(self) -> Tensor:
        """[C] how far each of the model's own classes starts from `nameless`, and not its name."""
        assert self.trust is not None
        if not self.calibrator:
            return torch.zeros_like(self.trust.totals)
        # An everyday name has a meaning, however poor its few examples are.
        strange = self.calibrator.rivalry * self.calibrator.is_strange(self.encoder.names)
        return strange * self.trust.unknown(self.calibrator.caution)

    def refine(self, tokens: Tensor, corners: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Features [B, N, D], and what to add to the logits of the model's own classes, for which
        OWL-ViT gave `own` [B, N, C]."""
        assert self.refiner is not None and self.trust is not None
        features, change = self.refiner(tokens, corners, own)
        if self.training:
            return features, change
        return features, change * self.trust(self.calibrator.caution if self.calibrator else 0.0)


def stand_ins(owner: nn.Module, built_in: str, learnt: list[str]) -> dict[str, dict[str, Tensor]]:
    """For `load_strictly`. Zeros switch the child `built_in` off, and the `learnt` start afresh."""
    children = dict(owner.named_children())
    if built_in not in children:
        return {}
    zeros = {name: torch.zeros_like(t) for name, t in children[built_in].state_dict().items()}
    return {built_in: zeros} | {n: children[n].state_dict() for n in learnt if n in children}


class OwlEncoder(nn.Module):
    """The published network, with its class names as the embeddings `names` [C, text_dims]."""

    names: Tensor

    def __init__(
        self,
        num_classes: int,
        image_size: int = 768,
        patch_size: int = 32,
        width: int = 768,
        num_layers: int = 12,
        text_dims: int = 512,
    ) -> None:
        super().__init__()
        self.image_size, self.width = image_size, width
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

    def forward(self, images: Tensor) -> Patches:
        """Encodes normalised images [B, 3, S, S]."""
        if fast_encoder.applies(self, images):
            return Patches(*fast_encoder.encode(self, images))
        return self.patches(self.tokens(images))

    def patches(self, tokens: Tensor) -> Patches:
        """The box and class heads."""
        # bf16 has eight bits of precision, too few for box coordinates.
        with torch.autocast(tokens.device.type, enabled=False):
            embedded, shift, scale = (layer(tokens) for layer in self.class_head.values())
            corners = self._corners(tokens)
            return Patches(tokens, corners, F.normalize(embedded, dim=-1), shift, F.elu(scale) + 1)

    def tokens(self, images: Tensor) -> Tensor:
        """The transformer, which is nearly all of the work: [B, patches, width]."""
        patches = self.patch_embedding(images).flatten(2).mT.float()
        tokens = torch.cat([self.class_embedding.expand(len(patches), 1, -1), patches], 1)
        tokens = self.pre_layernorm(tokens + self.position_embedding.weight)
        tokens = self.post_layernorm(self.encoder(tokens))
        return self.layer_norm(tokens[:, 1:] * tokens[:, :1])

    def _corners(self, tokens: Tensor) -> Tensor:
        """A box starts as large as its patch, and centred on the patch's lower right corner."""
        patches = torch.arange(self.grid**2, device=tokens.device)
        ones = torch.ones_like(patches)
        cells = torch.stack([patches % self.grid + 1, patches // self.grid + 1, ones, ones], -1)
        start = (cells / self.grid + 1e-4).log() - (1e-4 - cells / self.grid).log1p()
        first, second, last = self.box_head.values()
        boxes = (last(F.gelu(second(F.gelu(first(tokens))))) + start).sigmoid()
        return bbox_cxcywh_to_xyxy(boxes).clamp(0, 1)
