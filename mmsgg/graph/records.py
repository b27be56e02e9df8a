"""The one record shape of annotations, predictions and drawings.

Records hold no cycles, so they opt out of garbage collection, which would otherwise take most
of the time of reading a large file.
"""

import unicodedata

from msgspec import Struct

Box = tuple[float, float, float, float]


def composed(name: str) -> str:
    """A name in Unicode's form NFC. An "é" may be stored as one code or as two, and is one name."""
    return unicodedata.normalize("NFC", name)


class Rle(Struct, gc=False):
    """A COCO run-length mask. `size` is (height, width)."""

    size: tuple[int, int]
    counts: str | list[int]


class Entity(Struct, gc=False, omit_defaults=True):
    """A thing in a picture. `bbox` is x1, y1, x2, y2 in the upright picture's pixels."""

    label: str
    bbox: Box
    score: float | None = None
    mask: Rle | list[list[float]] | None = None
    crowd: bool = False


class Relation(Struct, gc=False, omit_defaults=True):
    """A directed edge between two positions in `entities`. `score` is the whole triplet's."""

    subject: int
    object: int
    predicate: str
    score: float | None = None


class SceneGraph(Struct, gc=False, omit_defaults=True, kw_only=True):
    """The entities and relations of one picture.

    `segments` is a panoptic model's non-overlapping segmentation, which only PQ reads.
    """

    image_id: str | int | None = None
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    entities: list[Entity]
    relations: list[Relation]
    segments: list[Entity] | None = None

    @property
    def key(self) -> str:
        """What pairs a prediction with its ground truth; ids 7 and "7" are one image."""
        return str(self.file_name if self.image_id is None else self.image_id)


class Vocabulary(Struct, frozen=True):
    """Class names in label order, with no background. `stuff` is the part of `entities`
    that has no instances, such as sky."""

    entities: tuple[str, ...]
    predicates: tuple[str, ...]
    stuff: tuple[str, ...] = ()
