"""Reads any predicate as a blend of those that a model learnt."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mmsgg.inference.words import english
from mmsgg.inference.words.vocabulary import own_rows, shipped

# The share of a learnt predicate's probability that passes to a word that was not learnt itself.
# All are below 1, so that the learnt word wins where a vocabulary has both.
SYNONYM, SAME_VERB, SAME_PREPOSITION = 0.9, 0.3, 0.05
NEAR_SYNONYM = 0.3  # To a word that was learnt too.
INVERSE = 0.5  # From the inverse of a word, where the list lacks that.
# What a side that the boxes show adds to the learnt probability. Whoever names a side wants it,
# but most long lists have above and under, where they would crowd out everything else.
ASKED_FOR, IN_PASSING, LONG_LIST = 0.25, 0.001, 10
#: Whose way to put a fact a model follows: plain English, or that of a data set's annotators.
STYLES = "plain", "vrd", "vg150"


class Meanings(NamedTuple):
    """What P predicates mean, to a model that learnt L.

    Attributes:
        blend: float [P, 2 * L + 1]. It weighs the learnt predicates' probabilities for a pair, then
            those for the reversed pair, and last a constant. An unfamiliar one has only zeros.
        sides: int [P], where the subject must lie: 0 for anywhere, or 1 + its index in `SIDES`.
        style: float [len(STYLES)], which is 1 for the list's style and else 0.
    """

    blend: np.ndarray
    sides: np.ndarray
    style: np.ndarray


def listed(learnt: str) -> list[str]:
    """The learnt predicates, which a config gives as one text with commas."""
    return [name.strip() for name in learnt.split(",")]


@lru_cache(maxsize=16)
def meanings(predicates: tuple[str, ...], learnt_text: str) -> Meanings:
    """A predicate's meaning depends on the others only for sides, inverses and the style."""
    learnt = listed(learnt_text)
    columns = {english.key(name): column for column, name in enumerate(learnt)}
    given = {*map(english.key, predicates)}
    style, usual = _style(given), {*map(english.usual, given)}
    blend = np.zeros((len(predicates), 2 * len(learnt) + 1), np.float32)
    sides = np.zeros(len(predicates), np.int64)
    for row, text in enumerate(predicates):
        word = english.key(text)
        if style == "vrd" and word in columns:
            blend[row, columns[word]] = 1
            continue
        for each, reverse, share in _parts(text, columns):
            blend[row, columns[each] + reverse * len(learnt)] = share
        # Without "has" in the list, "ear of dog" is the only way to say "dog has ear".
        if (
            (other := english.inverse(word)) in columns
            and word == english.usual(word)
            and other not in usual
        ):
            blend[row, len(learnt) + columns[other]] = INVERSE
        if side := english.side(word):
            sides[row] = 1 + english.SIDES.index(side)
            passing = side in ("above", "under") and len(predicates) >= LONG_LIST
            blend[row, -1] = IN_PASSING if passing else ASKED_FOR
    return Meanings(blend, sides, np.array([each == style for each in STYLES], np.float32))


def _style(given: set[str]) -> str:
    """A data set's style for nearly VRD's keys, or for most of VG150's, as in all lists that come
    from Visual Genome. Its crowd wrote "on" where plain English has "standing on"."""
    vrd, vg150 = ({*map(english.key, shipped(name).predicates)} for name in STYLES[1:])
    if len(given & vrd) > 0.8 * len(given | vrd):
        return "vrd"
    return "vg150" if len(given & vg150) > 0.6 * len(vg150) else "plain"


def unfamiliar(predicates: tuple[str, ...], own: tuple[str, ...], learnt: str) -> list[str]:
    """The predicates that are like nothing that a model learnt, and none of its `own`."""
    known = meanings(predicates, learnt).blend.any(1) | (own_rows(predicates, own, True) >= 0)
    return [name for name, each in zip(predicates, known, strict=True) if not each]


def _parts(text: str, learnt: dict[str, int]) -> list[tuple[str, bool, float]]:
    """The learnt keys that stand for `text`: each, whether its pair is reversed, and its share."""
    word = english.key(text)
    if found := _alike(word, learnt):
        return [(each, False, share) for each, share in found]
    if (verb := english.active(text)) and (found := _alike(verb, learnt)):
        return [(each, True, SYNONYM * share) for each, share in found]
    if side := english.side(word):
        return [(each, False, SYNONYM) for each in learnt if english.side(each) == side]
    verb, preposition = english.split(word)
    if not (verb and preposition):
        return []
    # "Sitting beside" is learnt as "sit next to", and "looking into" is a kind of "look".
    for other in english.synonyms(preposition):
        if found := _alike(f"{verb} {other}", learnt):
            return [(each, False, SYNONYM * share) for each, share in found]
    if not english.is_verb(verb):
        return []
    own = [] if english.is_posture(verb) else _alike(verb, learnt)
    parts = [(each, False, SAME_VERB * share) for each, share in own]
    return parts + [(each, False, SAME_PREPOSITION * s) for each, s in _alike(preposition, learnt)]


def _alike(word: str, learnt: dict[str, int]) -> list[tuple[str, float]]:
    """`word` and its synonyms, as far as they were learnt, each with its share."""
    first, *rest = [each for each in (word, *english.synonyms(word)) if each in learnt] or [""]
    scale = 1 if first == word else SYNONYM
    return [(first, scale), *((each, scale * NEAR_SYNONYM) for each in rest)] if first else []
