"""Turns OWL-ViT's logits into the chance that a person would draw that box under that name."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn

from mmsgg.models.layout.refiner import PIVOT

if TYPE_CHECKING:
    from mmsgg.models.layout.owl_vit import Patches

CLUES, CLUE_DIMS, PATCH_DIMS = 6, 12, 64
# A name shares in what was learnt for another from the first cosine on, and fully from the second.
ALIKE, SAME = (0.6, 0.85), (0.85, 0.99)


class Calibrator(nn.Module):
    """One part reads only how a logit compares with others, and so serves any name. Another part
    reads the patch, for the `num_anchors` names that had labelled boxes and for those like them.

    Neither reads the other names of a call, so a score is the same in every vocabulary. Until it
    is trained, it changes nothing.
    """

    references: Tensor
    gains: Tensor
    anchors: Tensor
    caution: Tensor

    def __init__(self, width: int, text_dims: int, num_references: int, num_anchors: int) -> None:
        super().__init__()
        self.clues = nn.Linear(CLUES, CLUE_DIMS)
        self.size = nn.Linear(3, CLUE_DIMS, bias=False)
        self.change = nn.Linear(CLUE_DIMS, 1)
        self.appearance = nn.Linear(width, PATCH_DIMS)
        self.place = nn.Linear(6, PATCH_DIMS, bias=False)
        self.shared = nn.Linear(PATCH_DIMS, 1)
        self.classes = nn.Linear(PATCH_DIMS, num_anchors)
        for layer in self.change, self.shared, self.classes:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        # Everyday names. A box that one of them fits better is less likely to be what is asked for.
        self.register_buffer("references", torch.zeros(num_references, text_dims))
        # What each adds to its logit. OWL-ViT rates "pool table" as highly as "table" on any table.
        self.register_buffer("gains", torch.zeros(num_references))
        self.register_buffer("anchors", torch.zeros(num_anchors, text_dims))
        # How much of `Trust`'s least share to hold back, since this part is good as it is.
        self.register_buffer("caution", torch.zeros(()))

    def forward(self, patches: "Patches", names: Tensor) -> Tensor:
        """Calibrated logits [B, N, C] for the embeddings `names` [C, text_dims]."""
        general = self.general(
            patches.corners, clues(patches.corners, *self.levelled(patches, names))
        )
        return general + self.particular(patches.tokens, patches.corners) @ self.shares(names).T

    def levelled(self, patches: "Patches", names: Tensor) -> tuple[Tensor, Tensor]:
        """The names' logits [B, N, C], and each patch's best [B, N, 1] among the references. Both
        include the gains: a name takes that of its nearest reference, if that is near enough."""
        closeness, nearest = _closeness(names, self.references, *SAME).max(1)
        rival = (patches.logits(self.references) + self.gains).amax(2, keepdim=True)
        return patches.logits(names) + closeness * self.gains[nearest], rival

    def shares(self, names: Tensor) -> Tensor:
        """[C, num_anchors] each name's share in what was learnt for each anchor."""
        weights = _closeness(names, self.anchors, *ALIKE)
        return weights / weights.sum(1, keepdim=True).clamp(min=1)

    def general(self, corners: Tensor, clues: Tensor) -> Tensor:
        """[B, N, C] the logits that follow from `clues` [B, N, C, CLUES]."""
        sides = _log_sides(corners)
        size = self.size(torch.cat([sides, sides.prod(-1, True)], -1))
        change = self.change(F.relu(self.clues(clues) + size[..., None, :]))
        return 2 * clues[..., 0] + PIVOT + change[..., 0]

    def particular(self, tokens: Tensor, corners: Tensor) -> Tensor:
        """[B, N, num_anchors] what each patch's look and place add."""
        place = self.place(torch.cat([2 * corners - 1, _log_sides(corners)], -1))
        hidden = F.gelu(F.layer_norm(self.appearance(tokens) + place, (PATCH_DIMS,)))
        return self.classes(hidden) + self.shared(hidden)


def clues(corners: Tensor, logits: Tensor, rival: Tensor) -> Tensor:
    """[B, N, C, CLUES]: each logit, how far it trails its name's best box and its box's best name,
    and the name's score on the boxes that coincide with this one, hold it, and lie within it."""
    scores = logits.sigmoid()
    same = bbox_overlaps(corners, corners) > 0.5
    inside = (bbox_overlaps(corners, corners, mode="iof") > 0.8) & ~same
    around = [(each.float() @ scores + 0.003).log() - PIVOT for each in (same, inside, inside.mT)]
    trailing = [logits - logits.amax(1, keepdim=True), (logits - rival).clamp(max=0)]
    return torch.stack([logits - PIVOT, *trailing, *around], -1) / 2


def _closeness(names: Tensor, known: Tensor, low: float, high: float) -> Tensor:
    return ((names @ known.T - low) / (high - low)).clamp(0, 1) ** 2


def _log_sides(corners: Tensor) -> Tensor:
    return (corners[..., 2:] - corners[..., :2]).clamp(min=0.01).log() + 1.5
