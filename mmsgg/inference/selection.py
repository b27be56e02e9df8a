"""Which of a model's triplets a user is shown.

This runs in the decoder's place, so filters act before any cut, and a mask model enlarges only
the masks that survive.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.errors import InputError, suggestion
from mmsgg.graph import Vocabulary
from mmsgg.graph.records import composed
from mmsgg.models.decoder import GraphDecoder
from mmsgg.models.structures import Candidates

MAX_TOP_K = 10_000
SHORT_GRAPH = 12
# Of the picture's best score. Models' scores differ too much for one threshold to serve them all.
SHARE_OF_BEST = 1 / 4
SHARE_OF_BEST_ENTITY = 1 / 5
MERGE_IOU = 0.5
# A box that lies this far inside another of its label, and is not much smaller, is a part of it.
NESTED_SHARE, NESTED_IOU = 0.9, 0.25
# Above this, two labels are guesses at one thing, such as "road" and "street".
SAME_THING_IOU = 0.7


@dataclass(frozen=True)
class Selection:
    """By default a short graph: tidied, and cut at 12 relations or a quarter of the best score.

    Args:
        top_k: the best K triplets instead, as the decoder ranks them and with no cut-off.
        threshold: every relation that scores at least this, instead of the default cut-off.
        classes: only relations whose two entities are both among these.
        predicates: only these predicates.
        tidy: merge entities of one label that overlap, and keep each thing's best label and each
            pair's best predicate. It is on unless `top_k` is given.
    """

    top_k: int | None = None
    threshold: float | None = None
    classes: Collection[str] | None = None
    predicates: Collection[str] | None = None
    tidy: bool | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k not in range(1, MAX_TOP_K + 1):
            raise InputError(f"top-k must be from 1 to {MAX_TOP_K:,}, not {self.top_k}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold must be from 0 to 1, not {self.threshold}")


def name_ids(names: Collection[str], known: Sequence[str], kind: str) -> list[int]:
    """The positions of `names` among the model's."""
    names = [composed(str(name)) for name in names]
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f"; it has {', '.join(known[:300])}"
            raise InputError(f"the model has no {kind} {name!r}{hint}")
    return [known.index(name) for name in names]


def _chosen(names: Collection[str] | None, known: Sequence[str], kind: str) -> Tensor:
    chosen = torch.full((len(known),), names is None)
    if names is not None:
        chosen[name_ids([names] if isinstance(names, str) else names, known, kind)] = True
    return chosen


class SelectingDecoder:
    """A model's decoder under a selection. Relations also get their pair's `logits` [T, P]."""

    def __init__(self, decoder: GraphDecoder, selection: Selection, vocabulary: Vocabulary) -> None:
        self.selection = selection
        self.short = selection.top_k is None and selection.threshold is None
        self.tidy = selection.top_k is None if selection.tidy is None else selection.tidy
        self.classes = _chosen(selection.classes, vocabulary.entities, "class")
        self.predicates = _chosen(selection.predicates, vocabulary.predicates, "predicate")
        self.decoder = copy(decoder)
        self.decoder.max_triplets = max(decoder.max_triplets, int(selection.top_k or 0))
        if self.tidy:
            self.decoder.max_pairs = max(decoder.max_pairs, 2 * int(selection.top_k or 0))

    def __call__(
        self, candidates: Candidates, entities: InstanceData, overlaps: Tensor, counts: Tensor
    ) -> InstanceData:
        device = overlaps.device
        wanted = self.classes.to(device)[entities.labels]
        if "bboxes" not in entities:  # Not given, so a mask may be empty, and be dropped later.
            wanted &= overlaps.diagonal() > 0
            if self.short:  # Or a picture of unknown things fills up with the detector's noise.
                wanted &= entities.scores >= SHARE_OF_BEST_ENTITY * (entities.scores * wanted).max()
            if self.tidy:
                wanted &= ~_second_guesses(entities, overlaps, wanted)
        allowed = wanted[candidates.pairs].all(1, keepdim=True) & self.predicates.to(device)
        narrowed = replace(candidates, logits=candidates.logits.masked_fill(~allowed, -torch.inf))
        relations = self.decoder(narrowed, entities, overlaps, counts)
        relations = relations[allowed[relations.rows, relations.labels]]
        if self.tidy:
            relations = _tidied(relations, _keepers(entities, overlaps, wanted))
        relations = relations[: self._count(relations.scores)]
        relations.logits = candidates.logits[relations.rows]
        return relations

    def _count(self, scores: Tensor) -> int:
        """How many of the falling `scores` to keep."""
        top_k, threshold = self.selection.top_k, self.selection.threshold
        if self.short and len(scores):
            top_k = SHORT_GRAPH
            threshold = max(SHARE_OF_BEST * float(scores[0]), self.decoder.least_shown)
        return int((scores[: top_k and int(top_k)] >= (threshold or 0)).sum())


def _second_guesses(entities: InstanceData, overlaps: Tensor, wanted: Tensor) -> Tensor:
    """[N] whether a better wanted entity has the same place and another label."""
    better = (entities.scores[:, None] > entities.scores) & wanted[:, None]
    other = entities.labels[:, None] != entities.labels
    return (better & other & (overlaps > SAME_THING_IOU)).any(0)


def _keepers(entities: InstanceData, overlaps: Tensor, wanted: Tensor) -> Tensor:
    """[N] the entity that stands for each: itself, or a better wanted one that it duplicates."""
    corners = bbox_cxcywh_to_xyxy(entities.extents)
    inside = bbox_overlaps(corners, corners, mode="iof", eps=1e-12) > NESTED_SHARE
    close = (overlaps > MERGE_IOU) | ((inside | inside.T) & (overlaps > NESTED_IOU))
    twins = (close & wanted[:, None] & (entities.labels[:, None] == entities.labels)).cpu().numpy()
    keepers = torch.full((len(entities),), -1)
    view = keepers.numpy()
    for entity in entities.scores.argsort(descending=True, stable=True).tolist():
        if view[entity] < 0:
            view[twins[entity] & (view < 0)] = view[entity] = entity
    return keepers.to(overlaps.device)


def _tidied(relations: InstanceData, keepers: Tensor) -> InstanceData:
    """Moves ranked relations to the keepers, and keeps the first of each pair of distinct ones."""
    relations.pairs = keepers[relations.pairs]
    first: dict[tuple[int, int], int] = {}
    for position, (subject, object_) in enumerate(relations.pairs.tolist()):
        if subject != object_:
            first.setdefault((subject, object_), position)
    return relations[keepers.new_tensor(list(first.values()))]


def drop_unrelated(entities: InstanceData, relations: InstanceData) -> InstanceData:
    """The entities that relations use, in the order that they meet them. Re-links `relations`."""
    used = relations.pairs.new_tensor(list(dict.fromkeys(relations.pairs.flatten().tolist())))
    position = used.new_zeros(len(entities))
    position[used] = torch.arange(len(used), device=used.device)
    relations.pairs = position[relations.pairs]
    return entities[used]
