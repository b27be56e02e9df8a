"""The built-in model's default graph: the few facts that a person would tell about an image.

Its scores are calibrated, so the cut-offs here are absolute. They were chosen on held-out images.
"""

from collections import Counter

import numpy as np

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.boxes import box_overlaps, corners
from mmsgg.inference.decoder import sigmoid
from mmsgg.inference.words import english

# An entity needs this share of the image's best score, but within these bounds.
SHARE_OF_BEST, LEAST_ENTITY = 0.4, (0.12, 0.2)
SAME_NAME_IOU, OTHER_NAME_IOU = 0.5, 0.7
NESTED = 0.8  # The share of one box that lies in another.
# The least belief that another thing is there and wears or has this one, which is then its part.
BELONGS = 0.12
SURE = 0.7  # A thing with this score is prominent however small it is.
PROMINENT = 0.22  # An entity's score times the square root of its share of the image.
WHOLE_IMAGE = 0.85  # A box of this share of the image is often a guess, and needs twice that.
MOST_RELATIONS, FEW = 10, 3
MOST_CLOTHES = 2  # Beside an action. Twice as many without one.
MOST_REPEATS = 2  # Of one triplet of names, as "person riding horse".
# By kind of predicate: what its probability counts for when a pair's predicate is chosen, how
# early it is told, the least belief in the pair and in the whole triplet, and how many times that
# belief each further relation of the kind needs.
KINDS = {
    "action": (2.0, 8.0, 0.3, 0.08, 3.0),
    "place": (1.0, 2.0, 0.4, 0.18, 1.4),
    "clothes": (2.0, 0.5, 0.4, 0.1, 2.0),
    "part": (0.6, 0.3, 0.4, 0.1, 2.0),
    "vague": (0.4, 0.2, 0.1, 0.05, 2.0),
}
# The cut-offs guard against a thousand words that nobody asked for. Whoever lists a few classes or
# predicates expects them, so the least beliefs are then multiplied by this.
SHORT_LIST, LENIENCE = 25, 0.3
# An unusual word such as "jockey" scores low even where it is right. So in a short list, an entity
# is measured against the best of its own name, and needs only this.
LEAST_ASKED = 0.04
OWN_SHARE = 0.1  # The least part of the belief in a pair that is in its chosen predicate.
LEAST_ACTION = 0.14  # Below this probability of its own, an action gives way to a plainer word.
# Boxes show that someone holds a phone or a pizza, and hardly what for. These are preferred less.
PURPOSES = {english.key(word) for word in ("use", "eat", "drink", "read", "talk on", "hit", "cut")}
# The preference for an action on stuff. Boxes show "on sidewalk", but hardly "walking on sidewalk".
ON_STUFF = 0.3
PLACES = {english.key(word) for word in ("on", "in", "at", "of", "against")}
CARRIED = {english.key(word) for word in ("wear", "hold", "carry", "have", "talk on")}
RIDE = english.key("ride")


class Describer:
    """Chooses one image's entities, and the relations among them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        keys = [english.key(name) for name in vocabulary.predicates]
        self.stuff = np.isin(vocabulary.entities, vocabulary.stuff)
        self.kinds = np.array([english.kind(word) for word in keys])
        self.owning = np.isin(self.kinds, ("clothes", "part"))
        self.general = [english.implied(word) or english.usual(word) for word in keys]
        self.keys, self.asked = keys, len(vocabulary.entities) <= SHORT_LIST
        table = np.array([KINDS[kind] for kind in self.kinds])
        lenience = LENIENCE if self.asked or len(keys) <= SHORT_LIST else 1
        table[:, 2:4] *= lenience
        self.preference, self.interest, self.least_pair, self.least, self.further = table.T
        self.preference[[english.usual(word) in PURPOSES for word in keys]] = 0.9
        self.least_action = LEAST_ACTION * (self.kinds == "action") * lenience

    def distinct(self, entities: Columns, overlaps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[N] which of the `wanted` entities are the best guess at a thing."""
        scores, stuff = entities.scores, self.stuff[entities.labels]
        inside = box_overlaps(corners(entities.extents), of_first=True) > NESTED
        # A weak box inside another of its name is a part, and one around it a group. A foal before
        # its mare is neither, since both are found about as surely.
        nested = (inside | inside.T) & (scores < scores[:, None] / 2)
        same, close = entities.labels[:, None] == entities.labels, overlaps > SAME_NAME_IOU
        twins = np.where(same, close | nested | stuff, overlaps > OTHER_NAME_IOU)
        twins |= stuff[:, None] & stuff & close
        left, kept = wanted & (scores > 0), np.zeros_like(wanted)
        for entity in np.argsort(-scores, kind="stable"):
            if left[entity]:
                kept[entity] = True
                left &= ~twins[entity]
        return kept

    def sure(self, entities: Columns) -> np.ndarray:
        """[N] which entities are likely enough to be named."""
        if self.asked:
            least = np.clip(SHARE_OF_BEST * _best_of_name(entities), LEAST_ASKED, LEAST_ENTITY[1])
        else:
            least = np.clip(SHARE_OF_BEST * entities.scores.max(initial=0), *LEAST_ENTITY)
        scene = (entities.extents[:, 2:].prod(1) > WHOLE_IMAGE) & ~self.stuff[entities.labels]
        return entities.scores > least * (1 + scene)

    def parts(self, candidates: Relations, entities: Columns) -> np.ndarray:
        """[N] which entities belong to another, as a shirt, a hand or a wheel does."""
        subjects, objects = candidates.pairs.T
        owning = sigmoid(candidates.logits[:, self.owning]).sum(1) * entities.scores[subjects]
        belief = np.zeros(len(entities))
        np.maximum.at(belief, objects, owning * (subjects != objects))
        return belief > BELONGS

    def prominent(
        self, candidates: Relations, entities: Columns, among: np.ndarray, related: np.ndarray
    ) -> np.ndarray:
        """[N] the entities that stay without a relation: those that were asked for, the large or
        sure things that are no parts, and the best few if fewer are among the `related`."""
        if self.asked:
            return among
        things = among & ~self.stuff[entities.labels] & ~self.parts(candidates, entities)
        weights = things * entities.scores * entities.extents[:, 2:].prod(1) ** 0.5
        rank = np.argsort(np.argsort(-weights, kind="stable"))
        few = rank < FEW - (~self.stuff[entities.labels[related]]).sum()
        return things & ((weights > PROMINENT) | (entities.scores > SURE) | few)

    def __call__(self, candidates: Relations, entities: Columns) -> Relations:
        """The relations to tell, by falling score."""
        candidates = candidates[candidates.pairs[:, 0] != candidates.pairs[:, 1]]
        preference, vague = self._preference(candidates, entities), self.kinds == "vague"
        relations, chances = _labelled(candidates, entities, preference)
        # "On" and "riding" compete to name one fact, so both speak for it.
        labels = relations.labels
        belief = (chances * (vague == vague[labels, None])).sum(1).clip(max=1)
        scores = entities.scores / (_best_of_name(entities) if self.asked else 1)
        whole = belief * scores[relations.pairs].prod(1)
        own = (chances * (preference > 0))[range(len(labels)), labels]
        sure = (belief >= self.least_pair[labels]) & (own > OWN_SHARE * belief)
        order = np.argsort(-whole * self.interest[labels], kind="stable")
        order = order[sure[order]]
        told = self._told(relations[order], whole[order] / self.least[labels[order]], entities)
        return told[np.argsort(-told.scores, kind="stable")]

    def _preference(self, candidates: Relations, entities: Columns) -> np.ndarray:
        """[K, P] what each probability counts for. Where it is 0, the triplet is never told."""
        action, place, vague = (self.kinds == kind for kind in ("action", "place", "vague"))
        stuff = self.stuff[entities.labels][candidates.pairs]
        preference = np.where(stuff[:, 1:] & action, ON_STUFF, self.preference)
        allowed = (vague | ~stuff[:, :1]) & (sigmoid(candidates.logits) >= self.least_action)
        if not self.asked:  # It is the person who holds a cup, and not their hand.
            parts = self.parts(candidates, entities)[candidates.pairs]
            allowed &= ~(parts[:, :1] & action | parts[:, 1:] & place)
        return preference * allowed

    def ranked(self, candidates: Relations, entities: Columns) -> Relations:
        """Each two entities' likeliest relation, in either direction, by falling score."""
        distinct = candidates.pairs[:, 0] != candidates.pairs[:, 1]
        relations, _ = _labelled(candidates[distinct], entities, 1.0)
        relations = relations[np.argsort(-relations.scores, kind="stable")]
        first = np.unique(np.sort(relations.pairs, 1), axis=0, return_index=True)[1]
        return relations[np.sort(first[relations.scores[first] > 0])]

    def _told(self, relations: Relations, margins: np.ndarray, entities: Columns) -> Relations:
        """Of the ranked relations, those that add something to the ones before.

        `margins` holds each one's belief as a multiple of its kind's least.
        """
        kept: list[int] = []
        taken: Counter = Counter()
        for row in np.flatnonzero(margins >= 1):
            (subject, object_), label = relations.pairs[row], relations.labels[row]
            names, kind, general = (
                entities.labels[[subject, object_]],
                self.kinds[label],
                self.general[label],
            )
            # What someone holds is no less news for where they sit.
            topic = kind, kind == "action" and general in PLACES
            if taken[topic] and margins[row] < self.further[label]:
                continue
            room = {
                frozenset((subject, object_)): 1,
                ("kind of object", subject, names[1]): 1,
                (names[0], label, names[1]): MOST_REPEATS,
                kind: self._room(kind, taken, len(kept)),
                topic: MOST_RELATIONS,
            }
            owns = general not in PLACES and kind != "vague"
            if owns or self.keys[label] == RIDE:
                room["owner of", object_] = 1
            if not owns and kind != "vague":
                room["place of", subject] = 1
            if len(kept) < MOST_RELATIONS and all(taken[key] < most for key, most in room.items()):
                kept.append(int(row))
                taken.update(room.keys())
                # What someone holds is nowhere else, and what someone rides has no other user.
                taken["place of", object_] += owns and general in CARRIED
                taken["owner of", object_] += kind == "action"
        return relations[np.array(kept, np.int64)]

    def _room(self, kind: str, taken: Counter, told: int) -> int:
        """How many relations of a kind the graph may have, unless there is no other kind."""
        if (self.kinds == kind).all():
            return MOST_RELATIONS
        if kind == "vague":
            return FEW - 1 if told < FEW else 0
        if kind in ("clothes", "part"):
            return MOST_CLOTHES if taken["action"] else 2 * MOST_CLOTHES
        return MOST_RELATIONS


def _best_of_name(entities: Columns) -> np.ndarray:
    """[N] the best score among the entities that have each one's label. It is never 0."""
    same = entities.labels[:, None] == entities.labels
    return (same * entities.scores).max(1, initial=1e-9)


def _labelled(
    candidates: Relations, entities: Columns, preference: np.ndarray | float
) -> tuple[Relations, np.ndarray]:
    """Each pair with its preferred predicate, and all probabilities [K, P]."""
    chances = sigmoid(candidates.logits) * candidates.weights[:, None]
    labels = (chances * preference).argmax(1)
    scores = chances[np.arange(len(labels)), labels] * entities.scores[candidates.pairs].prod(1)
    return candidates.having(labels=labels, scores=scores), chances
