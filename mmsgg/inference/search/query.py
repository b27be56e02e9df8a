"""Reads a query such as "man on a bicycle and * wearing helmet" as triplets."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from mmsgg.errors import InputError, plain
from mmsgg.graph import Vocabulary
from mmsgg.inference.selection import name_ids
from mmsgg.inference.words import english
from mmsgg.inference.words.predicates import listed, unfamiliar
from mmsgg.inference.words.vocabulary import checked_names, own_rows

ANY = "*"
MAX_TRIPLETS, MAX_WORDS = 8, 16
FORM = 'write "subject predicate object", or put commas between the three'


class Triplet(NamedTuple):
    """Any part may be `ANY`. Without a predicate, it asks for its subject alone."""

    subject: str
    predicate: str = ""
    object: str = ""

    def __str__(self) -> str:
        return f"{self.subject} --{self.predicate}--> {self.object}" if self[1] else self.subject


class QueryReader:
    """Finds the parts of a query by the words that a model knows.

    Args:
        learnt: an open-vocabulary model's `learnt_predicates`. Without them, only the names of
            `vocabulary` may be used, in any inflection.
    """

    def __init__(self, vocabulary: Vocabulary, learnt: str = "") -> None:
        self.vocabulary, self.learnt = vocabulary, learnt
        self._names = {english.key(name) for name in vocabulary.entities}
        self._predicates = {english.key(p) for p in (*vocabulary.predicates, *listed(learnt))}

    def __call__(self, query: str) -> list[Triplet]:
        clauses = self._clauses(query)
        if len(clauses) > MAX_TRIPLETS:
            raise InputError(f"a query takes up to {MAX_TRIPLETS} triplets")
        return list(dict.fromkeys(self._checked(self._split(clause)) for clause in clauses))

    def _clauses(self, query: str) -> list[str]:
        """The query cut at each "and" that is not within a name or between a triplet's commas."""
        joined = [plain(name) for name in self.vocabulary.entities if " and " in plain(name)]
        first, *rest = re.split(r"(?i),? and(?= |$)", " ".join(query.split()), maxsplit=99)
        clauses = [first]
        for piece in rest:
            bridge = " ".join([*clauses[-1].split()[-1:], "and", *piece.split()[:1]]).casefold()
            unfinished = "," in query.replace(", and ", "") and clauses[-1].count(",") < 2
            if unfinished or (piece and any(bridge in name for name in joined)):
                clauses[-1] += f"{',' * piece.startswith(',')} and{piece}"
            else:
                clauses.append(piece)
        return [clause.strip().rstrip(".?!") for clause in clauses]

    def _split(self, clause: str) -> Triplet:
        words, parts = clause.split(), [part.strip() for part in clause.split(",")]
        if not all(parts) or len(parts) not in (1, 3) or len(words) > MAX_WORDS:
            raise InputError(f"cannot read {clause[:100]!r} as a triplet; {FORM}")
        if len(parts) == 3:
            return Triplet(*parts)
        return max(self._readings(words), key=self._likelihood)

    def _readings(self, words: list[str]) -> Iterator[Triplet]:
        yield Triplet(" ".join(words))
        for start, end in combinations(range(1, len(words) + 1), 2):
            yield Triplet(*map(" ".join, (words[:start], words[start:end], words[end:])))

    def _likelihood(self, triplet: Triplet) -> float:
        """Known parts count most. Among equals, "sitting on" wins over "sitting" and "on"."""
        if any(ANY in part.split() and part != ANY for part in triplet):
            return -1
        subject, object_ = (end == ANY or english.key(end) in self._names for end in triplet[::2])
        word = english.key(triplet.predicate)
        if not triplet.predicate:
            return 9 if subject else 1.2
        known = triplet.predicate == ANY or self._is_predicate(word)
        if not triplet.object:  # "Dog running" is a triplet, and "red tie" is not.
            return known * (word not in self._names) * (1.5 + subject + len(word) / 100)
        if known:
            stray = english.split(english.key(triplet.object.split()[0]))[1] is not None
            return 3 + subject + object_ + len(triplet.predicate.split()) * 0.6 - 2 * stray
        # An unknown predicate is read as one, so that the message can name it.
        likely = not self.learnt or triplet.predicate.split()[0].endswith("ing")
        return likely * (0.5 + subject + object_) or float(ANY in triplet)

    def _is_predicate(self, word: str) -> bool:
        if not word or word in self._predicates or not self.learnt:
            return bool(word) and word in self._predicates
        verb, preposition = english.split(word)
        lateral = re.fullmatch(r"((on|to|at) )?(left|right)( sid)?( of)?", word)
        return bool(english.synonyms(word) or lateral or (preposition and english.is_posture(verb)))

    def _checked(self, triplet: Triplet) -> Triplet:
        subject, predicate, object_ = triplet
        if any(ANY in part.split() and part != ANY for part in triplet) or triplet == (ANY, "", ""):
            raise InputError(f"{ANY} stands for one whole part of a triplet; {FORM}")
        if not predicate:
            return Triplet(self._name(subject))
        return Triplet(self._name(subject), self._predicate(predicate), self._name(object_ or ANY))

    def _name(self, text: str) -> str:
        if text == ANY or text in self.vocabulary.entities:
            return text
        bare = re.sub(r"^(an?|the|some) ", "", plain(text))
        if self.learnt:
            return checked_names(bare, "class")[0]
        return _own(bare, self.vocabulary.entities, "class")

    def _predicate(self, text: str) -> str:
        if text == ANY or text in self.vocabulary.predicates:
            return text
        if not self.learnt:
            return _own(text, self.vocabulary.predicates, "predicate")
        if unfamiliar((text,), (), self.learnt):
            raise InputError(
                f"the model learnt no predicate like {text!r}; try plainer English, or {ANY}"
            )
        return re.sub(r"^(is|are) | (an?|the)$", "", plain(text))


def _own(text: str, names: tuple[str, ...], kind: str) -> str:
    """A closed model's own spelling of a name."""
    row = own_rows((text,), names, inflected=True)[0]
    return names[row if row >= 0 else name_ids([text], names, kind)[0]]
