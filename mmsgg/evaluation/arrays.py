"""A record as arrays. A prediction is checked here, where each check is one array operation."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mmsgg.errors import InputError, suggestion
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.limits import MAX_COORDINATE
from mmsgg.graph.records import composed


@dataclass(slots=True)
class GraphArrays:
    """One image's E entities and T triplets. A prediction's triplets are sorted best first."""

    entities: list[Entity]
    labels: np.ndarray  # [E]
    boxes: np.ndarray  # [E, 4]
    subjects: np.ndarray  # [T]
    objects: np.ndarray  # [T]
    predicates: np.ndarray  # [T]
    scores: np.ndarray  # [T]
    positions: np.ndarray  # [T], each triplet's place in the record's `relations`

    def take(self, chosen: np.ndarray) -> "GraphArrays":
        """The same entities with the chosen triplets."""
        return GraphArrays(
            self.entities,
            self.labels,
            self.boxes,
            self.subjects[chosen],
            self.objects[chosen],
            self.predicates[chosen],
            self.scores[chosen],
            self.positions[chosen],
        )

    def relinked(self, new_entity: np.ndarray) -> "GraphArrays":
        """The same triplets with entity e replaced by new_entity[e]."""
        return replace(self, subjects=new_entity[self.subjects], objects=new_entity[self.objects])

    def pairs(self) -> np.ndarray:
        """[T], one number per ordered pair of entities."""
        return self.subjects * len(self.labels) + self.objects


class Labels:
    """Turns records into arrays of one vocabulary's label numbers."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.entities = {name: i for i, name in enumerate(vocabulary.entities)}
        self.predicates = {name: i for i, name in enumerate(vocabulary.predicates)}
        self.shape = (len(self.entities), len(self.predicates), len(self.entities))

    def entity_labels(self, entities: Sequence[Entity], place: str = "entities") -> np.ndarray:
        return _numbers([e.label for e in entities], self.entities, place, "label")

    def truth(self, graph: SceneGraph) -> GraphArrays:
        entities, relations = graph.entities, graph.relations
        corners = chain.from_iterable([e.bbox for e in entities])
        count = len(relations)
        return GraphArrays(
            entities,
            self.entity_labels(entities),
            _array("d", corners, 4 * len(entities)).reshape(-1, 4),
            *_ends(relations, len(entities)),
            _numbers([r.predicate for r in relations], self.predicates, "relations", "predicate"),
            np.ones(count),
            np.arange(count),
        )

    def prediction(self, graph: SceneGraph) -> GraphArrays:
        arrays = self.truth(graph)
        _check_boxes(arrays.boxes)
        entity_scores([0 if e.score is None else e.score for e in graph.entities])
        arrays.scores = _finite([r.score for r in graph.relations], "relations")
        return arrays.take((-arrays.scores).argsort(kind="stable"))

    def codes(self, graph: GraphArrays) -> np.ndarray:
        """[T], one number per (subject label, predicate, object label): an index into `shape`."""
        classes, predicates, _ = self.shape
        subject_and_predicate = graph.labels[graph.subjects] * predicates + graph.predicates
        return subject_and_predicate * classes + graph.labels[graph.objects]


def entity_scores(scores: Sequence[float | None]) -> np.ndarray:
    """The checked scores [E], for the measures that rank entities."""
    return _finite(scores, "entities")


def _array(kind: str, values: Iterable, count: int) -> np.ndarray:
    # struct converts Python numbers several times faster than NumPy does.
    return np.frombuffer(struct.pack(f"{count}{kind}", *values), kind)


def _numbers(names: list[str], known: dict[str, int], place: str, kind: str) -> np.ndarray:
    try:
        return _array("q", map(known.__getitem__, names), len(names))
    except KeyError as error:
        name = error.args[0]
        if composed(name) in known:
            return _numbers(list(map(composed, names)), known, place, kind)
        raise InputError(
            f"{place}[{names.index(name)}] has the unknown {kind} {name!r}, which the ground "
            f"truth's class lists lack{suggestion(name, known)}"
        ) from None


def _ends(relations: list[Relation], entities: int) -> tuple[np.ndarray, np.ndarray]:
    ends = [r.subject for r in relations] + [r.object for r in relations]
    count = len(relations)
    try:
        # Unsigned, so that a negative position fails.
        array = _array("Q", ends, len(ends))
        if not count or array.max() < entities:
            signed = array.view(np.int64)
            return signed[:count], signed[count:]
    except struct.error:
        pass
    bad = next(i for i, end in enumerate(ends) if not 0 <= end < entities)
    raise InputError(
        f"relations[{bad % count}] has {'subject' if bad < count else 'object'} {ends[bad]}, "
        f"but the image has {entities} entities, numbered from 0"
    )


def _finite(scores: Sequence[float | None], place: str) -> np.ndarray:
    try:
        array = _array("d", scores, len(scores))
    except struct.error:
        raise InputError(f"{place}[{scores.index(None)}] has no score") from None
    finite = np.isfinite(array)
    if finite.all():
        return array
    bad = int(finite.argmin())
    raise InputError(f"{place}[{bad}] has the non-finite score {scores[bad]}")


def _check_boxes(boxes: np.ndarray) -> None:
    good, cause = np.abs(boxes) < MAX_COORDINATE, f"is not finite and below {MAX_COORDINATE:,}"
    if good.all():
        good, cause = boxes[:, 2:] >= boxes[:, :2], "is reversed; boxes are x1, y1, x2, y2"
    if not good.all():
        bad = int(good.all(axis=1).argmin())
        raise InputError(f"entities[{bad}] has the bbox {boxes[bad].tolist()}, which {cause}")
