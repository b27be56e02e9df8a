"""The relations of a built-in scene, each of which can be read off the picture."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from mmsgg.graph import Box, Relation

PREDICATES = (
    "above",
    "below",
    "contains",
    "inside",
    "larger than",
    "left of",
    "on",
    "overlaps",
    "right of",
)
TOUCHING = 2  # Pixels.
LARGER = 2.5  # Times the area.


def find_relations(boxes: Sequence[Box]) -> list[Relation]:
    """Shapes that lie diagonally are unrelated; a much larger neighbour has two predicates."""
    return [
        Relation(subject, object_, predicate)
        for subject, object_ in permutations(range(len(boxes)), 2)
        for predicate in _predicates(boxes[subject], boxes[object_])
    ]


def _predicates(a: Box, b: Box) -> Iterator[str]:
    place = _place(a, b)
    if place:
        yield place
        if place != "contains" and _area(a) >= LARGER * _area(b):
            yield "larger than"


def _place(a: Box, b: Box) -> str | None:
    # How far the boxes overlap along each axis; negative across a gap.
    across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if across > TOUCHING and down > TOUCHING:
        shared = across * down
        return "inside" if shared == _area(a) else "contains" if shared == _area(b) else "overlaps"
    if down > TOUCHING:
        return "left of" if a[0] < b[0] else "right of"
    if across <= TOUCHING:
        return None
    if a[1] > b[1]:
        return "below"
    return "on" if down >= -TOUCHING else "above"


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])
