"""Which part of a graph a drawing shows, under which names and colours, and checks on its input."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Rle, SceneGraph
from mmsgg.graph.exports import entity_names, numbered, one_line, ranked
from mmsgg.visualization.canvas import Colour, entity_colour
from mmsgg.visualization.fonts import drawable

# A predicted entity that has no relation needs this score to be drawn.
CONFIDENT = 0.5
SCALES = 0.25, 4


@dataclass
class Node:
    entity: Entity
    name: str
    colour: Colour


@dataclass
class View:
    """The positions of the relations and entities to draw."""

    graph: SceneGraph
    relations: list[int]
    entities: list[int]


def area(entity: Entity) -> float:
    x1, y1, x2, y2 = entity.bbox
    return (x2 - x1) * (y2 - y1)


def choose(graph: SceneGraph, max_relations: int, max_entities: int) -> View:
    """The best relations and their entities, then unrelated entities while there is room.

    Without scores, the picture's rarest predicates come first: they say the most, where GQA
    would otherwise show little but "to the left of". Among those, large entities come first.
    """
    counts = Counter(relation.predicate for relation in graph.relations)
    unscored = [i for i, relation in enumerate(graph.relations) if relation.score is None]
    areas = [area(entity) for entity in graph.entities]
    keys = [(counts[r.predicate], -areas[r.subject] * areas[r.object]) for r in graph.relations]
    unscored.sort(key=keys.__getitem__)
    relations = (ranked(graph) + unscored)[:max_relations]
    drawn = [graph.relations[i] for i in relations]
    related = dict.fromkeys(end for r in drawn for end in (r.subject, r.object))
    scores = [1.0 if entity.score is None else entity.score for entity in graph.entities]
    # Beside nodes that have arrows, one that has none must really have no relation.
    taken = {end for r in graph.relations for end in (r.subject, r.object)} if drawn else set()
    others = [i for i, score in enumerate(scores) if score >= CONFIDENT and i not in taken]
    others.sort(key=lambda i: (-scores[i], -areas[i]))
    return View(graph, relations, [*related, *others[: max(0, max_entities - len(related))]])


def nodes_of(view: View) -> dict[int, Node]:
    names = entity_names(view.graph)
    entities = view.graph.entities
    return {
        i: Node(entities[i], drawable(names[i]), entity_colour((entities[i].track or rank) - 1))
        for rank, i in enumerate(view.entities, 1)
    }


def paired_nodes(predicted: View, true: View) -> tuple[dict[int, Node], dict[int, Node]]:
    """The nodes of both views. An entity that is in both has one name and one colour."""
    entities = list(true.graph.entities)
    place = _twins(predicted.graph, predicted.entities, entities)
    for i in predicted.entities:
        if i not in place:
            place[i] = len(entities)
            entities.append(predicted.graph.entities[i])
    names = numbered([one_line(entity.label) for entity in entities])
    shown = dict.fromkeys([*true.entities, *place.values()])
    looks = {i: (drawable(names[i]), entity_colour(rank)) for rank, i in enumerate(shown)}
    return (
        {i: Node(predicted.graph.entities[i], *looks[place[i]]) for i in predicted.entities},
        {i: Node(entities[i], *looks[i]) for i in true.entities},
    )


def _twins(graph: SceneGraph, shown: Collection[int], true: list[Entity]) -> dict[int, int]:
    """Gives each shown entity the free true one of its class that it overlaps best."""
    twins: dict[int, int] = {}
    for i in shown:
        entity = graph.entities[i]
        free = [
            j for j, t in enumerate(true) if t.label == entity.label and j not in twins.values()
        ]
        if free:
            overlaps = _overlaps(entity, [true[j] for j in free])
            if overlaps.max() >= 0.5:
                twins[i] = free[overlaps.argmax()]
    return twins


def _overlaps(entity: Entity, others: list[Entity]) -> np.ndarray:
    """IoU by masks where all have one: a few stray pixels can make a good mask's box huge."""
    entities = [entity, *others]
    shapes: Any = [masks.to_coco(e.mask, 0, 0) for e in entities if isinstance(e.mask, Rle)]
    if len(shapes) < len(entities):
        shapes = np.array([e.bbox for e in entities], dtype=float)
        shapes[:, 2:] -= shapes[:, :2]
    return coco.iou(shapes[:1], shapes[1:], [0] * len(others))[0]


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, not {value}")


def check_picture(picture: np.ndarray, graph: SceneGraph) -> None:
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise InputError(
            f"image {graph.key}: its pixels must be uint8 [H, W, 3], "
            f"not {picture.dtype} {list(picture.shape)}"
        )
    height, width = picture.shape[:2]
    if graph.width not in (None, width) or graph.height not in (None, height):
        raise InputError(
            f"image {graph.key}: the graph is for {graph.width}x{graph.height} pixels, "
            f"but the image has {width}x{height}"
        )
