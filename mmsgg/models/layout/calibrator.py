"""Turns OWL-ViT's logits into the chance that a person would draw that box under that name."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn

from mmsgg.models.layout.refiner import PIVOT

if TYPE_CHECKING:
    from mmsgg.models.layout.owl_vit import Patches

TRAITS, CLUES, CLUE_DIMS, LOOK_DIMS = 6, 7, 16, 96
# Ranges of the cosine between two names, over which they come to count as alike, as one name, and
# as rivals for a box that both fit, such as "man" and "person", or "car" and "truck".
ALIKE, SAME, SYNONYMS = (0.6, 0.85), (0.85, 0.99), (0.6, 0.7)
CHOICES = 6  # The best names of a box, which alone take a share from their synonyms.
VRD_CLASSES = 100


class Calibrator(nn.Module):
    """Scores how well each name fits a box, and then shares that among a call's synonyms.

    One part of the fit reads only how a logit compares with others, and so serves any name. Another
    reads the patch's look, mostly for the first `num_anchors` references, which had many labelled
    boxes, and for names like them. Nearly all of VRD's classes at once are scored as its annotators
    labelled them, which is lower. Until it is trained, it changes nothing.
    """

    references: Tensor
    traits: Tensor
    rivalry: Tensor
    caution: Tensor

    def __init__(self, width: int, text_dims: int, num_references: int, num_anchors: int) -> None:
        super().__init__()
        self.num_anchors = num_anchors
        self.named = nn.Linear(TRAITS, 2, bias=False)
        self.clues = nn.Linear(CLUES, CLUE_DIMS)
        self.size = nn.Linear(3, CLUE_DIMS, bias=False)
        self.change = nn.Linear(CLUE_DIMS, 1)
        self.appearance = nn.Linear(width, LOOK_DIMS)
        self.place = nn.Linear(6, LOOK_DIMS, bias=False)
        self.text = nn.Linear(text_dims, LOOK_DIMS, bias=False)
        self.shared = nn.Linear(LOOK_DIMS, 2)
        self.classes = nn.Linear(LOOK_DIMS, 3 * num_anchors)
        for layer in self.named, self.change, self.text, self.shared, self.classes:
            for weight in layer.parameters():
                nn.init.zeros_(weight)
        # Everyday names, VRD's first. A box that one fits better is less likely what is asked for.
        self.register_buffer("references", torch.zeros(num_references, text_dims))
        # What is known of each. The first is added to its logit, since OWL-ViT rates "pool table"
        # as highly as "table" on any table. The second says how common the thing is.
        self.register_buffer("traits", torch.zeros(num_references, TRAITS))
        # 1 once it is trained. Until then synonyms do not compete.
        self.register_buffer("rivalry", torch.zeros(()))
        # How much of `Trust`'s least share to hold back, since this part is good as it is.
        self.register_buffer("caution", torch.zeros(()))

    def forward(self, patches: "Patches", names: Tensor) -> Tensor:
        """Calibrated logits [B, N, C] for the embeddings `names` [C, text_dims]."""
        cosines = names @ self.references.T
        nearest = cosines.max(1)
        traits = _ramp(nearest.values, SAME)[:, None] ** 2 * self.traits[nearest.indices]
        gains, usual = self.named(traits).unbind(1)
        fit, preferred = self._by_look(patches, names, cosines[:, : self.num_anchors])
        fit = fit + gains + self._by_clues(patches, names, traits)
        return self._shared_out(fit, usual + preferred, names)

    def anything(self, patches: "Patches") -> Tensor:
        """[B, N, 1] each patch's logit for the reference that fits it best."""
        return (patches.logits(self.references) + self.traits[:, 0]).amax(2, keepdim=True)

    def is_strange(self, names: Tensor) -> Tensor:
        """[C] which of the embedded names are none of the references."""
        return (names @ self.references.T).amax(1) < SAME[0]

    def _by_clues(self, patches: "Patches", names: Tensor, traits: Tensor) -> Tensor:
        """[B, N, C] OWL-ViT's logits, corrected by their `_clues` and the boxes' sizes."""
        logits = patches.logits(names) + traits[:, 0]
        rival = self.anything(patches)
        clues, sides = _clues(patches.corners, logits, rival, traits[:, 1]), _log_sides(patches)
        size = self.size(torch.cat([sides, sides.prod(-1, True)], -1))
        return logits + self.change(F.relu(self.clues(clues) + size[..., None, :]))[..., 0]

    def _by_look(self, patches: "Patches", names: Tensor, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """What each patch's look adds to the names' fit, and to their preference over synonyms.
        Both are [B, N, C], and `cosines` [C, num_anchors] compare the names with the anchors."""
        place = self.place(torch.cat([2 * patches.corners - 1, _log_sides(patches)], -1))
        looks = F.gelu(F.layer_norm(self.appearance(patches.tokens) + place, (LOOK_DIMS,)))
        (fit, preferred, in_vrd), shared = self.classes(looks).chunk(3, -1), self.shared(looks)
        alike, same = _shares(cosines, ALIKE), _shares(cosines, SAME)
        fit = fit @ alike.T + shared[..., :1] + looks @ self.text(names - self.references.mean(0)).T
        # VRD's annotators boxed only what they related, and had their own idea of each name.
        return fit + _is_vrd(cosines) * (in_vrd @ same.T + shared[..., 1:]), preferred @ same.T

    def _shared_out(self, fit: Tensor, preferred: Tensor, names: Tensor) -> Tensor:
        """The logits of each name's chance to fit, times its share among the synonyms that fit too.
        So "person" has all of a man's box until "man" is asked for as well."""
        weights = preferred - F.softplus(-fit)  # `logsigmoid` exports to a form that gives -inf.
        best, chosen = weights.topk(min(CHOICES, names.shape[0]))
        other = chosen[..., None] != torch.arange(names.shape[0], device=names.device)
        synonyms = _ramp(names[chosen] @ names.T, SYNONYMS) * other
        rivals = self.rivalry * (best.exp()[..., None] * synonyms).sum(2)
        return fit - F.softplus(rivals.clamp(min=1e-30).log() - weights + F.softplus(fit))


def _clues(corners: Tensor, logits: Tensor, rival: Tensor, common: Tensor) -> Tensor:
    """[B, N, C, CLUES]: each logit, how far it trails its name's best box and its box's best name,
    the name's score on the boxes that coincide with this one, hold it, and lie within it, and how
    `common` the name is."""
    scores = logits.sigmoid()
    same = bbox_overlaps(corners, corners) > 0.5
    inside = (bbox_overlaps(corners, corners, mode="iof") > 0.8) & ~same
    around = [(each.float() @ scores + 0.003).log() - PIVOT for each in (same, inside, inside.mT)]
    trailing = [logits - logits.amax(1, keepdim=True), (logits - rival).clamp(max=0)]
    return torch.stack([logits - PIVOT, *trailing, *around, 2 * common.expand_as(logits)], -1) / 2


def _is_vrd(cosines: Tensor) -> Tensor:
    """1 if the names are nearly VRD's classes, and else 0."""
    among = (cosines[:, :VRD_CLASSES].amax(1) > SAME[1]).float()
    return ((among.sum() > 0.8 * VRD_CLASSES) & (among.mean() > 0.8)).float()


def _shares(cosines: Tensor, bounds: tuple[float, float]) -> Tensor:
    """[C, num_anchors] each name's share in what was learnt for each anchor."""
    weights = _ramp(cosines, bounds) ** 2
    return weights / weights.sum(1, keepdim=True).clamp(min=1)


def _ramp(cosines: Tensor, bounds: tuple[float, float]) -> Tensor:
    return ((cosines - bounds[0]) / (bounds[1] - bounds[0])).clamp(0, 1)


def _log_sides(patches: "Patches") -> Tensor:
    return (patches.corners[..., 2:] - patches.corners[..., :2]).clamp(min=0.01).log() + 1.5
