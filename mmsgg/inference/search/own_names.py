"""Search with a model that has a fixed vocabulary. An entry is the image's best triplets."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from mmsgg.graph import Entity, SceneGraph, Vocabulary
from mmsgg.inference.search.matching import STEPS, Place, best_rows, to_entity
from mmsgg.inference.search.query import ANY, QueryReader, Triplet
from mmsgg.inference.search.store import WEIGHT, Entry, Sketches, to_sketch

if TYPE_CHECKING:
    from mmsgg.inference.inferencer import SceneGraphInferencer

KEPT_TRIPLETS = 1000
END = np.dtype([("label", "<u4"), ("score", "<f2"), ("corners", "<u2", 4)])
ROW = np.dtype([("ends", END, 2), ("predicate", "<u4"), ("score", "<f4")])


class OwnNames:
    """A `Matcher`. A sketch has a weight of 1, the best triplet's score for each subject, predicate
    and object, and then each class's best entity score.

    Args:
        inferencer: is called only when there is an image to index.
    """

    shortlist = 2000

    def __init__(
        self, vocabulary: Vocabulary, inferencer: Callable[[], "SceneGraphInferencer"]
    ) -> None:
        self.read, self._inferencer = QueryReader(vocabulary), inferencer
        self._names = vocabulary.entities, vocabulary.predicates, vocabulary.entities
        self._ids = [{name: i for i, name in enumerate(names)} for names in self._names]
        self._starts = np.cumsum([1, *map(len, self._names), len(vocabulary.entities)])

    def entries(self, images: Sequence[np.ndarray]) -> Iterator[Entry]:
        graphs = self._inferencer()(list(images), top_k=KEPT_TRIPLETS)
        for image, rows in zip(images, map(self._rows, graphs), strict=True):
            best = np.zeros(self._starts[-1], np.float32)
            best[WEIGHT] = 1
            for start, labels in zip(self._starts, _labels(rows), strict=False):
                np.maximum.at(best, start + labels, rows["score"])
            np.maximum.at(best, self._starts[3] + rows["ends"]["label"], rows["ends"]["score"])
            yield Entry(image.shape[1], image.shape[0], to_sketch(best), rows.tobytes())

    def _rows(self, graph: SceneGraph) -> np.ndarray:
        size = np.array([graph.width, graph.height] * 2)
        ends = [
            (self._ids[0][each.label], each.score, ((each.bbox / size).clip(0, 1) * STEPS).round())
            for each in graph.entities
        ]
        rows = [
            ([ends[each.subject], ends[each.object]], self._ids[1][each.predicate], each.score)
            for each in graph.relations
        ]
        return np.array(rows, ROW)

    def _named(self, triplet: Triplet) -> list[tuple[int, int]]:
        """Each part that is not a wildcard, as its position in the triplet and its label."""
        return [(part, self._ids[part][name]) for part, name in enumerate(triplet) if name != ANY]

    def estimate(self, triplet: Triplet, sketches: Sketches) -> np.ndarray | float:
        if not triplet.predicate:
            return sketches[self._starts[3] + self._ids[0][triplet.subject]]
        if named := self._named(triplet):
            return reduce(np.minimum, (sketches[self._starts[part] + i] for part, i in named))
        return reduce(np.maximum, (sketches[i] for i in range(*self._starts[1:3])))

    def match(self, triplets: Sequence[Triplet], entry: Entry) -> list[list[Place]]:
        rows = np.frombuffer(entry.arrays, ROW)
        return [list(self._places(triplet, rows, entry)) for triplet in triplets]

    def _places(self, triplet: Triplet, rows: np.ndarray, entry: Entry) -> Iterator[Place]:
        def entity(end: np.void) -> Entity:
            return to_entity(self._names[0][end["label"]], end["corners"], end["score"], entry)

        if not triplet.predicate:
            ends = np.unique(rows["ends"][rows["ends"]["label"] == self._ids[0][triplet.subject]])
            yield from (Place(float(e["score"]), entity(e)) for e in ends[best_rows(ends["score"])])
            return
        for part, label in self._named(triplet):
            rows = rows[_labels(rows)[part] == label]
        for (subject, object_), predicate, score in rows[best_rows(rows["score"])]:
            yield Place(float(score), entity(subject), self._names[1][predicate], entity(object_))


def _labels(rows: np.ndarray) -> tuple[np.ndarray, ...]:
    return rows["ends"]["label"][:, 0], rows["predicate"], rows["ends"]["label"][:, 1]
