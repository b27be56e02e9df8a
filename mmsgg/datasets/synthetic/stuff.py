"""Turns a built-in scene into a panoptic one, whose every pixel belongs to an entity."""

import numpy as np

from mmsgg import masks
from mmsgg.datasets.synthetic.scenes import SIZE, VOCABULARY, mask_entity
from mmsgg.graph import Relation, SceneGraph, Vocabulary

STUFF = {"sky": (190, 215, 240), "ground": (205, 185, 150)}
PREDICATE = "in front of"
COLOUR_JITTER = 15
PANOPTIC_VOCABULARY = Vocabulary(
    (*VOCABULARY.entities, *STUFF), (*VOCABULARY.predicates, PREDICATE), tuple(STUFF)
)


def add_stuff(rng: np.random.Generator, picture: np.ndarray, graph: SceneGraph) -> None:
    """Paints a sky and a ground behind the shapes, parted by a sloping horizon. Each shape is in
    front of whichever lies behind its centre."""
    shapes = list(graph.entities)
    free = ~np.any([masks.decode(shape.mask or [], SIZE, SIZE) for shape in shapes], axis=0)
    left, right = rng.uniform(0.3, 0.7, 2) * SIZE
    below = np.arange(SIZE)[:, None] > np.linspace(left, right, SIZE)
    for (label, colour), region in zip(STUFF.items(), (~below, below), strict=True):
        picture[free & region] = colour + rng.integers(-COLOUR_JITTER, COLOUR_JITTER + 1, 3)
        graph.entities.append(mask_entity(label, free & region))
    for subject, shape in enumerate(shapes):
        x1, y1, x2, y2 = map(int, shape.bbox)
        behind = len(shapes) + int(below[(y1 + y2) // 2, (x1 + x2) // 2])
        graph.relations.append(Relation(subject, behind, PREDICATE))
