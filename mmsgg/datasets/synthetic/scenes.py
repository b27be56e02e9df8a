"""The built-in scenes: a few coloured shapes, generated from a seed, with boxes and masks."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from mmsgg import masks
from mmsgg.datasets.synthetic.relations import PREDICATES, find_relations
from mmsgg.graph import Box, Entity, SceneGraph, Vocabulary

SIZE = 128
MIN_VISIBLE = 0.6  # Of a shape's pixels, so that it can still be recognised.
COLOUR_JITTER = 30


def _polygon(corners: int, inner: float = 1.0) -> np.ndarray:
    """[corners, 2] points that span the unit square; every other one is at radius `inner`."""
    angles = np.arange(corners) * 2 * math.pi / corners
    radii = np.where(np.arange(corners) % 2, inner, 1.0)
    points = np.stack([radii * np.sin(angles), -radii * np.cos(angles)], axis=1)
    return (points - points.min(0)) / np.ptp(points, axis=0)


# As with real things, a class has a typical colour as well as an outline.
SHAPES = {
    "circle": (_polygon(32), (220, 60, 60)),
    "diamond": (_polygon(4), (160, 80, 200)),
    "hexagon": (_polygon(6), (40, 190, 190)),
    "square": (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), (60, 100, 220)),
    "star": (_polygon(10, inner=0.55), (235, 180, 40)),
    "triangle": (_polygon(3), (60, 165, 70)),
}
VOCABULARY = Vocabulary(entities=tuple(SHAPES), predicates=PREDICATES)


@dataclass
class _Shape:
    label: str
    box: Box
    area: int
    visible: np.ndarray


def generate_scene(
    rng: np.random.Generator, name: str, look_alike: bool = False
) -> tuple[np.ndarray, SceneGraph]:
    """An image [SIZE, SIZE, 3] of 3 to 6 shapes, and its graph, with at least one relation."""
    classes = VOCABULARY.entities
    if look_alike:
        classes = (classes[rng.integers(len(classes))],)
    while True:
        shapes = _arrange(rng, classes)
        entities = [mask_entity(shape.label, shape.visible) for shape in shapes]
        relations = find_relations([entity.bbox for entity in entities])
        if relations:
            break
    picture = np.full((SIZE, SIZE, 3), rng.integers(205, 250, 3), dtype=np.uint8)
    for shape in shapes:
        jitter = rng.integers(-COLOUR_JITTER, COLOUR_JITTER + 1, 3)
        picture[shape.visible] = (SHAPES[shape.label][1] + jitter).clip(0, 255)
    graph = SceneGraph(
        image_id=name,
        file_name=f"{name}.png",
        width=SIZE,
        height=SIZE,
        entities=entities,
        relations=relations,
    )
    return picture, graph


def _arrange(rng: np.random.Generator, classes: tuple[str, ...]) -> list[_Shape]:
    """Shapes in the order of drawing, each hiding a part of those before it at most."""
    shapes: list[_Shape] = []
    count = rng.integers(3, 7)
    # Shapes of one class may not touch, so there may be no room for them all.
    tries = 100 if len(classes) == 1 else math.inf
    while len(shapes) < count and (tries := tries - 1):
        label = classes[rng.integers(len(classes))]
        box, host = _propose(rng, shapes)
        if min(box) < 0 or max(box) > SIZE or _crowds(box, label, shapes, host):
            continue
        pixels = _rasterise(label, box)
        left = [shape.visible & ~pixels for shape in shapes]
        if all(
            np.count_nonzero(rest) >= MIN_VISIBLE * shape.area
            for rest, shape in zip(left, shapes, strict=True)
        ):
            for rest, shape in zip(left, shapes, strict=True):
                shape.visible = rest
            shapes.append(_Shape(label, box, int(np.count_nonzero(pixels)), pixels))
    return shapes


def _propose(rng: np.random.Generator, shapes: list[_Shape]) -> tuple[Box, _Shape | None]:
    """A box that is free, or else stacked on, set inside or laid over the returned shape."""
    side = rng.uniform(20, 50)
    kind = rng.choice(4, p=[0.8, 0.07, 0.05, 0.08]) if shapes else 0
    if kind == 0:
        x, y = rng.uniform(side / 2, SIZE - side / 2, 2)
        return _square(x, y, side), None
    host = shapes[rng.integers(len(shapes))]
    x1, y1, x2, y2 = host.box
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    if kind == 1:
        return _square(x + rng.uniform(-4, 4), y1 - side / 2, side), host
    if kind == 2 and x2 - x1 >= 40:
        return _square(x, y, 18), host
    reach = (side + x2 - x1) / 2 * 0.6
    angle = rng.uniform(0, 2 * math.pi)
    return _square(x + reach * math.cos(angle), y + reach * math.sin(angle), side), host


def _square(x: float, y: float, side: float) -> Box:
    return x - side / 2, y - side / 2, x + side / 2, y + side / 2


def _crowds(box: Box, label: str, shapes: list[_Shape], host: _Shape | None) -> bool:
    """Whether the box touches any shape but its host, or would merge with one of its colour."""
    return any(
        min(box[2], shape.box[2]) + 3 > max(box[0], shape.box[0])
        and min(box[3], shape.box[3]) + 3 > max(box[1], shape.box[1])
        for shape in shapes
        if shape is not host or shape.label == label
    )


def _rasterise(label: str, box: Box) -> np.ndarray:
    points = SHAPES[label][0] * (box[2] - box[0] - 1) + box[:2]
    canvas = Image.new("1", (SIZE, SIZE))
    ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=1)
    return np.asarray(canvas)


def mask_entity(label: str, pixels: np.ndarray) -> Entity:
    """The entity that covers the boolean `pixels`."""
    xs, ys = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (0, 1))
    box = (xs[0], ys[0], xs[-1] + 1, ys[-1] + 1)
    return Entity(label, box, mask=masks.encode(pixels))
