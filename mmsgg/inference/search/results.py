"""The images that a query found, as records and as a drawing."""

import math
from collections.abc import Sequence

from PIL import Image

from mmsgg.graph import Entity, Relation
from mmsgg.graph.exports import one_line
from mmsgg.inference.inputs import Source
from mmsgg.inference.prediction import Prediction
from mmsgg.inference.search.matching import Place, rounded
from mmsgg.inference.search.store import Entry
from mmsgg.visualization.sheet import draw_sheet

MOST_DRAWN = 100


class Match(Prediction, kw_only=True):
    """An image that a query found: a record of the matching relations alone, and its `score`."""

    score: float

    def __repr__(self) -> str:
        told = [
            f"{self.entities[r.subject].label} --{r.predicate}--> {self.entities[r.object].label}"
            for r in self.relations
        ]
        related = {end for r in self.relations for end in (r.subject, r.object)}
        told += [each.label for i, each in enumerate(self.entities) if i not in related]
        return one_line(f"{self.score:<7.2g} {self.key}: {', '.join(dict.fromkeys(told))}")


def joint_score(entry: Entry, places: list[list[Place]]) -> float:
    """The geometric mean of each triplet's best score, times the image's weight."""
    return entry.weight * math.prod(each[0].score ** (1 / len(places)) for each in places)


def to_match(source: Source, entry: Entry, places: list[list[Place]]) -> Match:
    """The record of an image that has some `places` for each triplet."""
    entities: list[Entity] = []

    def position(entity: Entity) -> int:
        if entity not in entities:
            entities.append(entity)
        return entities.index(entity)

    relations = []
    for score, subject, predicate, object_ in (place for each in places for place in each):
        start = position(subject)
        if object_:
            relations.append(Relation(start, position(object_), predicate, rounded(score)))
    match = Match(
        image_id=source.image_id,
        file_name=source.file_name,
        width=entry.width,
        height=entry.height,
        entities=entities,
        relations=relations,
        cut=True,
        score=rounded(joint_score(entry, places)),
    )
    match.source = source
    return match


def draw_matches(matches: Sequence[Match], title: str = "") -> Image.Image:
    """A contact sheet of up to 100 images, with what matched marked on each."""
    return draw_sheet(title, ((m.source.read(), m, m.score) for m in matches[:MOST_DRAWN]))
