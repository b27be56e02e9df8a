"""Which of a model's triplets a user is shown.

This runs in the decoder's place, so filters act before any cut, and a mask model enlarges only
the masks that survive.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec.structs import astuple

from mmsgg.errors import InputError, suggestion
from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.graph.records import composed
from mmsgg.inference.boxes import box_overlaps, corners
from mmsgg.inference.decoder import GraphDecoder
from mmsgg.inference.description import Describer
from mmsgg.inference.words.vocabulary import checked_names, read_vocabulary

MAX_TOP_K = 10_000
SHORT_GRAPH = 12
# Of the image's best score. Models' scores differ too much for one threshold to serve them all.
SHARE_OF_BEST = 1 / 4
SHARE_OF_BEST_ENTITY = 1 / 5
MERGE_IOU = 0.5
# A box that lies this far inside another of its label, and is not much smaller, is a part of it.
NESTED_SHARE, NESTED_IOU = 0.9, 0.25
# Above this, two labels are guesses at one thing, such as "road" and "street".
SAME_THING_IOU = 0.7


@dataclass(frozen=True)
class Selection:
    """By default a short, tidy graph. That of the built-in model is chosen by `Describer`, and any
    other is cut at 12 relations or a quarter of the best score.

    Args:
        top_k: the best K triplets instead, as the decoder ranks them and with no cut-off.
        threshold: every relation that scores at least this, instead of the default cut-off.
        classes, predicates: the words to use. An open-vocabulary model takes any. With another,
            they are filters: only these predicates, between entities of these classes.
        tidy: merge entities of one label that overlap, and keep each thing's best label and each
            pair's best predicate. It is on unless `top_k` is given.
        full: the decoder's whole list and every entity, as `mmsgg test` scores them. It rules out
            `top_k`, `threshold` and `tidy`.
        vocabulary: both lists at once, from any `VocabularySource`. It is read at once, and
            `classes` or `predicates` replaces its own list.
        all_entities: keep every confident entity, whether or not a relation uses it.
    """

    top_k: int | None = None
    threshold: float | None = None
    classes: Collection[str] | None = None
    predicates: Collection[str] | None = None
    tidy: bool | None = None
    full: bool = False
    vocabulary: Any = None
    all_entities: bool = False

    def __post_init__(self) -> None:
        if self.vocabulary is not None:
            object.__setattr__(self, "vocabulary", read_vocabulary(self.vocabulary))
            for name, listed in zip(
                ("classes", "predicates"), astuple(self.vocabulary), strict=False
            ):
                if getattr(self, name) is None:
                    object.__setattr__(self, name, listed)
        if self.full and (self.top_k or self.threshold is not None or self.tidy):
            raise InputError("the full list takes no top-k, threshold or tidying")
        if self.top_k is not None and self.top_k not in range(1, MAX_TOP_K + 1):
            raise InputError(f"top-k must be from 1 to {MAX_TOP_K:,}, not {self.top_k}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold must be from 0 to 1, not {self.threshold}")

    def as_words(self, own: Vocabulary) -> tuple["Selection", Vocabulary]:
        """For an open-vocabulary model: this selection without filters, and the words to score."""
        classes, predicates = own.entities, own.predicates
        if self.classes is not None:
            classes = checked_names(self.classes, "class")
        if self.predicates is not None:
            predicates = checked_names(self.predicates, "predicate")
        stuff = {*own.stuff, *(self.vocabulary.stuff if self.vocabulary else ())}
        words = Vocabulary(classes, predicates, tuple(name for name in classes if name in stuff))
        return replace(self, classes=None, predicates=None, vocabulary=None), words


def name_ids(names: Collection[str], known: Sequence[str], kind: str) -> list[int]:
    """The positions of `names` among the model's."""
    names, ids = [composed(str(name)) for name in names], {name: i for i, name in enumerate(known)}
    for name in names:
        if name not in ids:
            hint = suggestion(name, known) or f"; it has {', '.join(known[:300])}"
            raise InputError(f"the model has no {kind} {name!r}{hint}")
    return [ids[name] for name in names]


def _chosen(names: Collection[str] | None, known: Sequence[str], kind: str) -> np.ndarray:
    chosen = np.full(len(known), names is None)
    if names is not None:
        chosen[name_ids([names] if isinstance(names, str) else names, known, kind)] = True
    return chosen


class SelectingDecoder:
    """A model's decoder under a selection, for one stream of images.

    Args:
        calibrated: the scores are the built-in model's, which mean the same in every image.

    Attributes:
        cut: whether its lists would score below the model.
        standing: the entities of the last image that stay although no relation may use them.
    """

    def __init__(
        self,
        decoder: GraphDecoder,
        selection: Selection,
        vocabulary: Vocabulary,
        calibrated: bool = False,
    ) -> None:
        self.selection, self.vocabulary, top_k = selection, vocabulary, int(selection.top_k or 0)
        self.describer = Describer(vocabulary) if calibrated else None
        self.standing = np.zeros(0, np.int64)
        ranked = bool(top_k or selection.full)
        self.short = not ranked and selection.threshold is None
        self.tidy = not ranked if selection.tidy is None else selection.tidy
        self.classes = _chosen(selection.classes, vocabulary.entities, "class")
        self.predicates = _chosen(selection.predicates, vocabulary.predicates, "predicate")
        whole = selection.full or top_k >= decoder.max_triplets + decoder.max_pairs
        filtered = bool(selection.threshold) or not (self.classes.all() and self.predicates.all())
        self.cut = self.tidy or filtered or not whole
        self.decoder = copy(decoder)
        self.decoder.max_triplets = max(decoder.max_triplets, top_k)
        if self.tidy:
            self.decoder.max_pairs = max(decoder.max_pairs, 2 * top_k)

    def __call__(
        self, candidates: Relations, entities: Columns, overlaps: np.ndarray, counts: np.ndarray
    ) -> Relations:
        wanted = self.classes[entities.labels]
        found = "bboxes" not in entities and not self.selection.full
        if found:
            wanted &= overlaps.diagonal() > 0  # An empty box or mask would be dropped later.
        if self.describer and self.tidy and self.predicates.all():  # It filters no predicates.
            return self._described(candidates, entities, overlaps, wanted, found)
        least = SHARE_OF_BEST_ENTITY * entities.scores.max(where=wanted, initial=0)
        sure = self.describer.sure(entities) if self.describer else entities.scores >= least
        # Or an image of unknown things fills up with the detector's noise.
        if found and self.short:
            wanted &= sure
        if found and self.tidy:
            wanted &= ~_second_guesses(entities, overlaps, wanted)
        if not wanted.all():
            candidates = candidates[wanted[candidates.pairs].all(1)]
        if not self.predicates.all():
            allowed = np.where(self.predicates, candidates.logits, -np.inf)
            candidates = candidates.having(logits=allowed, all_logits=candidates.logits)
        if len(counts) != len(self.predicates):  # Other predicates than the model's own.
            counts = np.ones(len(self.predicates))
        relations = self.decoder(candidates, entities, overlaps, counts)
        if "all_logits" in relations:
            relations = relations.having(logits=relations.all_logits)
        if self.tidy:
            keepers = _keepers(entities, overlaps, wanted, relations)
            relations, wanted = (
                _tidied(relations, keepers),
                wanted & (keepers == range(len(keepers))),
            )
        self.standing = np.flatnonzero(wanted & sure & self.selection.all_entities)
        return relations[: self._count(relations.scores)]

    def _described(
        self,
        candidates: Relations,
        entities: Columns,
        overlaps: np.ndarray,
        wanted: np.ndarray,
        found: bool,
    ) -> Relations:
        """The built-in model's tidy graph, in which each thing and each fact comes once."""
        describer, every = self.describer, self.selection.all_entities
        assert describer is not None
        sure = describer.sure(entities) if found else wanted
        if found:
            wanted = describer.distinct(entities, overlaps, wanted & sure if self.short else wanted)
        candidates = candidates[wanted[candidates.pairs].all(1)]
        self.standing = np.flatnonzero(wanted & sure & every)
        if not self.short:
            relations = describer.ranked(candidates, entities)
            return relations[: self._count(relations.scores)]
        relations = describer(candidates, entities)
        if not every:
            alone = describer.prominent(candidates, entities, wanted, relations.ends())
            self.standing = np.flatnonzero(alone)
        return relations

    def _count(self, scores: np.ndarray) -> int:
        """How many of the falling `scores` to keep."""
        top_k, threshold = self.selection.top_k, self.selection.threshold
        if self.short and len(scores):
            top_k = SHORT_GRAPH
            threshold = max(SHARE_OF_BEST * float(scores[0]), self.decoder.least_shown)
        return int((scores[: top_k and int(top_k)] >= (threshold or 0)).sum())


def _second_guesses(entities: Columns, overlaps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[N] whether a better wanted entity has the same place and another label."""
    better = (entities.scores[:, None] > entities.scores) & wanted[:, None]
    other = entities.labels[:, None] != entities.labels
    return (better & other & (overlaps > SAME_THING_IOU)).any(0)


def _keepers(
    entities: Columns, overlaps: np.ndarray, wanted: np.ndarray, relations: Relations
) -> np.ndarray:
    """[N] the entity that stands for each: itself, or a better wanted one that it duplicates."""
    inside = box_overlaps(corners(entities.extents), of_first=True) > NESTED_SHARE
    nested = (inside | inside.T) & (overlaps > NESTED_IOU)
    # A foal before its mare looks like a part of her, but the model relates the two.
    strong = relations.pairs[relations.scores >= SHARE_OF_BEST * relations.scores.max(initial=0)]
    nested[strong[:, 0], strong[:, 1]] = nested[strong[:, 1], strong[:, 0]] = False
    twins = (overlaps > MERGE_IOU) | nested
    twins &= wanted[:, None] & (entities.labels[:, None] == entities.labels)
    keepers = np.full(len(entities), -1)
    for entity in np.argsort(-entities.scores, kind="stable"):
        if keepers[entity] < 0:
            keepers[twins[entity] & (keepers < 0)] = keepers[entity] = entity
    return keepers


def _tidied(relations: Relations, keepers: np.ndarray) -> Relations:
    """Moves ranked relations to the keepers, and keeps the first of each pair of distinct ones."""
    pairs = keepers[relations.pairs]
    first = np.sort(np.unique(pairs[:, 0] * len(keepers) + pairs[:, 1], return_index=True)[1])
    return relations.having(pairs=pairs)[first[pairs[first, 0] != pairs[first, 1]]]
