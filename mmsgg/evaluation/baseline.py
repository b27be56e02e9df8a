"""The score to beat: a guess from label pairs alone, which never looks at an image."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import permutations

from msgspec.structs import replace

from mmsgg.graph import Relation, SceneGraph


class FrequencyBaseline:
    """Guesses each label pair's commonest training predicate, between the true entities."""

    def __init__(self, training: Iterable[SceneGraph]) -> None:
        self.counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for graph in training:
            for r in graph.relations:
                labels = graph.entities[r.subject].label, graph.entities[r.object].label
                self.counts[labels][r.predicate] += 1

    def predict(self, truth: SceneGraph) -> SceneGraph:
        """One guess for each ordered pair, scored by the predicate's share of its label pair."""
        relations = []
        for (s, subject), (o, object_) in permutations(enumerate(truth.entities), 2):
            if counts := self.counts.get((subject.label, object_.label)):
                ((predicate, count),) = counts.most_common(1)
                relations.append(Relation(s, o, predicate, count / counts.total()))
        entities = [replace(entity, score=1.0) for entity in truth.entities]
        return replace(truth, entities=entities, relations=relations)
