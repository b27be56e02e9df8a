"""The built-in model's default graph: the few facts that a person would tell about an image.

Its scores are calibrated, so the cut-offs here are absolute. They were chosen on held-out images.
"""

from collections import Counter

import numpy as np

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.decoder import sigmoid
from mmsgg.inference.postprocessing import box_overlaps, corners
from mmsgg.inference.words import english

LEAST_ENTITY = 0.15
PROMINENT = 0.15  # An entity's score times the square root of its share of the image.
SAME_NAME_IOU, OTHER_NAME_IOU = 0.4, 0.7
NESTED = 0.8  # The share of one box that lies in another.
MOST_RELATIONS, FEW_RELATIONS = 10, 3
MOST_CLOTHES = 2  # Beside an action. Twice as many without one.
MOST_REPEATS = 3  # Of one triplet of names, as "person riding horse".
# By kind of predicate: what its probability counts for when a pair's predicate is chosen, how
# early it is told, and the least belief in the pair and in the whole triplet.
KINDS = {
    "action": (2.0, 8.0, 0.35, 0.04),
    "place": (1.0, 2.0, 0.4, 0.05),
    "clothes": (2.0, 0.5, 0.4, 0.04),
    "part": (0.6, 0.3, 0.4, 0.06),
    "vague": (0.4, 0.2, 0.1, 0.03),
}
# Predicates for which an object has one subject, and those for which a subject has one object.
ONE_SUBJECT = {english.key(word) for word in ("wear", "hold", "carry", "have", "swing", "talk on")}
ONE_OBJECT = {english.key(word) for word in ("on", "in", "at", "of")}


def distinct_things(
    entities: Columns, overlaps: np.ndarray, wanted: np.ndarray, stuff: np.ndarray, sure: bool
) -> np.ndarray:
    """[N] which of the `wanted` entities are the best guess at a thing, and, if asked, `sure`."""
    scores, same = entities.scores, entities.labels[:, None] == entities.labels
    inside = box_overlaps(corners(entities.extents), of_first=True) > NESTED
    # A weak box inside another of its name is a part, and one around it a group. A foal before its
    # mare is neither, since both are found about as surely.
    nested = (inside | inside.T) & (scores < scores[:, None] / 2)
    twins = np.where(same, (overlaps > SAME_NAME_IOU) | nested | stuff, overlaps > OTHER_NAME_IOU)
    twins |= stuff[:, None] & stuff & (overlaps > SAME_NAME_IOU)
    left, kept = wanted & (scores > LEAST_ENTITY * sure), np.zeros_like(wanted)
    for entity in np.argsort(-scores, kind="stable"):
        if left[entity]:
            kept[entity] = True
            left &= ~twins[entity]
    return kept


def prominent(entities: Columns, stuff: np.ndarray, every: bool) -> np.ndarray:
    """[N] the things that are large and sure enough to be named alone, or else `every` sure one."""
    if every:
        return entities.scores > LEAST_ENTITY
    return ~stuff & (entities.scores * entities.extents[:, 2:].prod(1) ** 0.5 > PROMINENT)


class Describer:
    """Chooses relations among entities that are already distinct."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        keys = [english.key(name) for name in vocabulary.predicates]
        self.kinds = np.array([english.kind(word) for word in keys])
        self.general = [english.implied(word) or english.usual(word) for word in keys]
        self.preference, self.interest, self.least_pair, self.least = np.array(
            [KINDS[kind] for kind in self.kinds]
        ).T

    def __call__(self, candidates: Relations, entities: Columns) -> Relations:
        """The relations to tell, by falling score."""
        relations, chances = _labelled(candidates, entities, self.preference)
        # "On" and "riding" compete to name one fact, so both speak for it.
        vague, labels = self.kinds == "vague", relations.labels
        belief = (chances * (vague == vague[labels, None])).sum(1).clip(max=1)
        whole = belief * entities.scores[relations.pairs].prod(1)
        sure = (belief >= self.least_pair[labels]) & (whole >= self.least[labels])
        order = np.argsort(-whole * self.interest[labels], kind="stable")
        told = self._told(relations[order[sure[order]]], entities)
        return told[np.argsort(-told.scores, kind="stable")]

    def ranked(self, candidates: Relations, entities: Columns) -> Relations:
        """Each two entities' likeliest relation, in either direction, by falling score."""
        relations, _ = _labelled(candidates, entities, 1.0)
        relations = relations[np.argsort(-relations.scores, kind="stable")]
        first = np.unique(np.sort(relations.pairs, 1), axis=0, return_index=True)[1]
        return relations[np.sort(first[relations.scores[first] > 0])]

    def _told(self, relations: Relations, entities: Columns) -> Relations:
        """Of the ranked relations, those that add something to the ones before."""
        kept: list[int] = []
        taken: Counter = Counter()
        for row, (subject, object_, label) in enumerate(np.c_[relations.pairs, relations.labels]):
            kind, general = self.kinds[label], self.general[label]
            room = {
                frozenset((subject, object_)): 1,
                (entities.labels[subject], label, entities.labels[object_]): MOST_REPEATS,
                kind: self._room(kind, taken, len(kept)),
            }
            if general in ONE_SUBJECT:
                room["owner of", object_] = 1
            if general in ONE_OBJECT:
                room["place of", subject] = 1
            if len(kept) < MOST_RELATIONS and all(taken[key] < most for key, most in room.items()):
                kept.append(row)
                taken.update(room.keys())
                if general in ONE_SUBJECT:  # What someone wears or holds is nowhere else.
                    taken["place of", object_] = 1
        return relations[np.array(kept, np.int64)]

    def _room(self, kind: str, taken: Counter, told: int) -> int:
        """How many relations of a kind the graph may have, unless there is no other kind."""
        if (self.kinds == kind).all():
            return MOST_RELATIONS
        if kind == "vague":
            return MOST_RELATIONS if told < FEW_RELATIONS else 0
        if kind in ("clothes", "part"):
            return MOST_CLOTHES if taken["action"] else 2 * MOST_CLOTHES
        return MOST_RELATIONS


def _labelled(
    candidates: Relations, entities: Columns, preference: np.ndarray | float
) -> tuple[Relations, np.ndarray]:
    """Each pair of distinct entities with its preferred predicate, and all probabilities [K, P]."""
    candidates = candidates[candidates.pairs[:, 0] != candidates.pairs[:, 1]]
    chances = sigmoid(candidates.logits) * candidates.weights[:, None]
    labels = (chances * preference).argmax(1)
    scores = chances[np.arange(len(labels)), labels] * entities.scores[candidates.pairs].prod(1)
    return candidates.having(labels=labels, scores=scores), chances
