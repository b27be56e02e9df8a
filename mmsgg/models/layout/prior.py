"""Predicates from two names and two boxes, for any names: the built-in model's relation part."""

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from mmsgg.inference.words.predicates import STYLES, listed
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, MIN_SIDE, pair_geometry

NAME_DIMS = 64
PLACE_DIMS = GEOMETRY_DIMS + 11
SIDE_SHARPNESS = 20.0


class PairPrior(nn.Module):
    """Two small networks, whose logits add up. The first reads the names alone, and so can learn
    from triplets without boxes. The second corrects it by how the boxes lie.

    Each gives L + 1 logits: which of the L `learnt` predicates holds, and whether any does.
    """

    centre: Tensor
    styles: Tensor
    rivals: Tensor
    boosts: Tensor
    share: Tensor

    def __init__(self, learnt: str, text_dims: int = 512, hidden_dims: int = 192) -> None:
        super().__init__()
        self.learnt, num_learnt = learnt, len(listed(learnt))
        self.name = nn.Linear(text_dims, 3 * NAME_DIMS)
        self.words = _Tower(hidden_dims, NAME_DIMS, num_learnt + 1, depth=1)
        self.guess = nn.Linear(num_learnt, NAME_DIMS // 2, bias=False)
        self.places = _Tower(hidden_dims, PLACE_DIMS + NAME_DIMS // 2 + 1, num_learnt + 1, depth=2)
        self.register_buffer("centre", torch.zeros(text_dims))
        # What each of `STYLES` adds to each network's first layer.
        self.register_buffer("styles", torch.zeros(2, len(STYLES), hidden_dims))
        # 0 for the predicates whose probabilities sum to 1. Any other, such as "straddle", was
        # labelled beside them and not instead of them, and has a large negative number.
        self.register_buffer("rivals", torch.zeros(num_learnt))
        # Added to the logits, in each style. They favour rare predicates, and make related pairs as
        # rare as they are in labels.
        self.register_buffer("boosts", torch.zeros(len(STYLES), num_learnt + 1))
        # Its weight against what a `LayoutHead` learns from a user's labels. 0 until it is trained.
        self.register_buffer("share", torch.zeros(()))

    def forward(
        self, names: Tensor, boxes: Tensor, blend: Tensor, sides: Tensor, style: Tensor
    ) -> Tensor:
        """The probability [B, N, N, P] of each predicate, from each entity to each other.

        Args:
            names: [B, N, text_dims] the embedding of each entity's name.
            boxes: [B, N, 4] centre and size, as fractions of the image.
            blend, sides, style: the predicates' `Meanings`.
        """
        named = self.named(names)
        ends = named[:, :, None], named[:, None]
        styles = style @ self.styles
        logits = self.by_words(*ends, styles[0])
        logits = self.by_places(*ends, styles[1], logits, boxes[:, :, None], boxes[:, None])
        logits = logits + style @ self.boosts
        which = logits[..., :-1]
        which = (which - (which + self.rivals).logsumexp(3, keepdim=True)).clamp(max=0).exp()
        learnt = which * logits[..., -1:].sigmoid()
        direct, reverse = blend[:, :-1].chunk(2, 1)
        blended = learnt @ direct.T + (learnt @ reverse.T).transpose(1, 2) + blend[:, -1]
        return blended.clamp(max=0.999) * _on_sides(boxes)[..., sides]

    def named(self, names: Tensor) -> Tensor:
        """[..., 3 * NAME_DIMS] from unit embeddings, which differ little until they are centred."""
        return self.name((names - self.centre) * len(self.centre) ** 0.5)

    def by_words(self, subjects: Tensor, objects: Tensor, style: Tensor) -> Tensor:
        """Logits [..., L + 1] for two results of `named` that broadcast against each other.
        `style` is added to the first layer."""
        (own_s, as_subject, _), (own_o, _, as_object) = subjects.chunk(3, -1), objects.chunk(3, -1)
        return self.words(own_s, own_o, as_subject * as_object, style)

    def by_places(
        self,
        subjects: Tensor,
        objects: Tensor,
        style: Tensor,
        logits: Tensor,
        subject_boxes: Tensor,
        object_boxes: Tensor,
    ) -> Tensor:
        """The `logits` of `by_words`, corrected by the boxes."""
        guess = 4 * self.guess((logits[..., :-1] + self.rivals).softmax(-1))
        seen = [guess, logits[..., -1:] / 2, _places(subject_boxes, object_boxes)]
        ends = subjects[..., :NAME_DIMS], objects[..., :NAME_DIMS]
        return logits + self.places(*ends, torch.cat(seen, -1), style)


class _Tower(nn.Module):
    def __init__(self, hidden_dims: int, pair_dims: int, outputs: int, depth: int) -> None:
        super().__init__()
        self.subject = nn.Linear(NAME_DIMS, hidden_dims, bias=False)
        self.object = nn.Linear(NAME_DIMS, hidden_dims, bias=False)
        self.pair = nn.Linear(pair_dims, hidden_dims)
        self.layers = nn.ModuleList(nn.Linear(hidden_dims, hidden_dims) for _ in range(depth))
        self.output = nn.Linear(hidden_dims, outputs)

    def forward(self, subjects: Tensor, objects: Tensor, pairs: Tensor, style: Tensor) -> Tensor:
        hidden = F.relu(self.pair(pairs) + (self.subject(subjects) + style) + self.object(objects))
        for layer in self.layers:
            hidden = hidden + F.relu(layer(hidden))
        return self.output(hidden)


def _places(subjects: Tensor, objects: Tensor) -> Tensor:
    """[..., PLACE_DIMS]: `pair_geometry`, the offsets between edges, the overlap and both areas."""
    subjects, objects = torch.broadcast_tensors(subjects, objects)
    geometry = pair_geometry(subjects, objects)
    edges = bbox_cxcywh_to_xyxy(objects) - bbox_cxcywh_to_xyxy(subjects)
    sizes = [each[..., 2:].clamp(min=MIN_SIDE) for each in (subjects, objects)]
    offsets = [(2 * edges / torch.cat([size, size], -1)).asinh() for size in sizes]
    areas = [size.log().mean(-1, keepdim=True) + 1.5 for size in sizes]
    return torch.cat([geometry, *offsets, *areas, geometry[..., -4:].prod(-1, True)], -1)


def _on_sides(boxes: Tensor) -> Tensor:
    """[B, N, N, 5] 1, then how surely one box is left of, right of, above and under another."""
    centres, sizes = boxes[..., :2], boxes[..., 2:].clamp(min=MIN_SIDE)
    offsets = (centres[:, None] - centres[:, :, None]) / (sizes[:, None] + sizes[:, :, None])
    across, down = (SIDE_SHARPNESS * offsets).unbind(3)
    sides = torch.stack([across / 4, -across / 4, down, -down], 3).tanh().clamp(min=0)
    return F.pad(sides, (1, 0), value=1.0)
