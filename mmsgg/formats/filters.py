"""The rules by which benchmarks leave labels out. None of them is random."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mmsgg.errors import InputError, suggestion
from mmsgg.graph import Box, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.records import composed

# Entity classes, and predicates.
Names = tuple[set[str], set[str]]


def _touch(a: Box, b: Box) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def _past(top: int | None, names: Sequence[str], counts: Counter[str]) -> set[str]:
    return set(sorted(names, key=lambda name: -counts[name])[top:]) if top else set()


def _keep_entities(graph: SceneGraph, kept: list[int]) -> None:
    if len(kept) < len(graph.entities):
        moved = {old: new for new, old in enumerate(kept)}
        graph.entities = [graph.entities[i] for i in kept]
        graph.relations = [
            Relation(moved[r.subject], moved[r.object], r.predicate, r.score)
            for r in graph.relations
            if r.subject in moved and r.object in moved
        ]


def drop_names(graph: SceneGraph, classes: set[str], predicates: set[str]) -> None:
    """Removes the entities and relations that have these names, in place."""
    graph.relations = [r for r in graph.relations if r.predicate not in predicates]
    _keep_entities(graph, [i for i, e in enumerate(graph.entities) if e.label not in classes])


@dataclass
class Filters:
    """Which labels to leave out; docs/data-loading.md explains each. `dropped` counts what went."""

    drop_empty_boxes: bool = False
    drop_negative_boxes: bool = False
    drop_predicates: Sequence[str] | str = ()
    drop_disjoint_pairs: bool = False
    drop_repeated_triplets: bool = False
    drop_unrelated_images: bool = False
    drop_missing_pictures: bool = False
    top_classes: Annotated[int, msgspec.Meta(ge=1)] | None = None
    top_predicates: Annotated[int, msgspec.Meta(ge=1)] | None = None
    dropped: Counter[str] = field(default_factory=Counter, init=False)

    def __post_init__(self) -> None:
        names = self.drop_predicates
        self.drop_predicates = tuple(map(composed, [names] if isinstance(names, str) else names))

    @classmethod
    def of(cls, options: Mapping[str, Any] | None) -> "Filters":
        """The filters that a config names."""
        for name in options or ():
            if name not in cls.__match_args__:
                hint = suggestion(name, cls.__match_args__)
                raise InputError(f"there is no data set filter {name!r}{hint}")
        try:
            return msgspec.convert(dict(options or {}), cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"a data set filter has a wrong value: {error}") from error

    def check_names(self, path: Path, predicates: Sequence[str]) -> None:
        """Refuses a misspelt name, which would silently drop nothing."""
        for name in self.drop_predicates:
            if name not in predicates:
                hint = suggestion(name, predicates)
                raise InputError(f"{path}: it has no predicate {name!r} for drop_predicates{hint}")

    def rare_names(self, names: Vocabulary, training: Iterable[SceneGraph]) -> Names:
        """The classes and predicates that are not among the commonest. Predicates are counted
        between entities that stay."""
        labels, triplets = Counter[str](), Counter[tuple[str, str, str]]()
        for graph in training:
            labels.update(ends := [entity.label for entity in graph.entities])
            triplets.update(
                [(ends[r.subject], r.predicate, ends[r.object]) for r in graph.relations]
            )
        classes, counts = _past(self.top_classes, names.entities, labels), Counter[str]()
        for (subject, predicate, object_), count in triplets.items():
            if subject not in classes and object_ not in classes:
                counts[predicate] += count
        return classes, _past(self.top_predicates, names.predicates, counts)

    def summary(self) -> str:
        """What has been left out, in words; empty if nothing has."""
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.dropped.items() if count)
        return counts and f"the filters left out {counts}"

    def apply(self, graph: SceneGraph, pictures: Pictures, rare: Names | None = None) -> bool:
        """Edits a checked record in place, and says whether its image stays.

        `rare` is what `rare_names` gave.
        """
        entities, relations = len(graph.entities), len(graph.relations)
        if rare:
            drop_names(graph, *rare)
        if self.drop_empty_boxes or self.drop_negative_boxes:
            self._filter_entities(graph)
        self._filter_relations(graph)
        if (self.drop_unrelated_images and not graph.relations) or (
            self.drop_missing_pictures and not pictures.find(graph.file_name)
        ):
            self.dropped.update(images=1, entities=entities, relations=relations)
            return False
        self.dropped["entities"] += entities - len(graph.entities)
        self.dropped["relations"] += relations - len(graph.relations)
        return True

    def _filter_entities(self, graph: SceneGraph) -> None:
        empty, negative = self.drop_empty_boxes, self.drop_negative_boxes
        kept = [
            i
            for i, (x1, y1, x2, y2) in enumerate([entity.bbox for entity in graph.entities])
            if not ((empty and (x2 <= x1 or y2 <= y1)) or (negative and (x1 < 0 or y1 < 0)))
        ]
        _keep_entities(graph, kept)

    def _filter_relations(self, graph: SceneGraph) -> None:
        kept, ends = graph.relations, graph.entities
        if self.drop_predicates:
            kept = [r for r in kept if r.predicate not in self.drop_predicates]
        if self.drop_disjoint_pairs:
            kept = [r for r in kept if _touch(ends[r.subject].bbox, ends[r.object].bbox)]
        if self.drop_repeated_triplets:
            kept = list({(r.subject, r.object, r.predicate): r for r in kept}.values())
        graph.relations = kept
