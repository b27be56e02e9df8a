"""The one record shape of annotations, predictions and drawings.

Records hold no cycles, so they opt out of garbage collection, which would otherwise take most
of the time of reading a large file.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from mmsgg.graph.limits import MAX_CLASSES, MAX_ENTITIES

Box = tuple[float, float, float, float]
_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


def composed(name: str) -> str:
    """A name in Unicode's form NFC. An "é" may be stored as one code or as two, and is one name."""
    return unicodedata.normalize("NFC", name)


class Rle(Struct, gc=False):
    """A COCO run-length mask. `size` is (height, width)."""

    size: tuple[_Int64, _Int64]
    counts: str | list[_Int64]


class Entity(Struct, gc=False, omit_defaults=True):
    """A thing in an image. `bbox` is x1, y1, x2, y2 in the upright image's pixels.

    In a video, the same thing has the same `track` in every frame.
    """

    label: str
    bbox: Box
    score: float | None = None
    mask: Rle | list[list[float]] | None = None
    crowd: bool = False
    track: int | None = None


class Relation(Struct, gc=False, omit_defaults=True):
    """A directed edge between two positions in `entities`. `score` is the whole triplet's."""

    subject: int
    object: int
    predicate: str
    score: float | None = None


class SceneGraph(Struct, gc=False, omit_defaults=True, kw_only=True):
    """The entities and relations of one image.

    `segments` is a panoptic model's non-overlapping segmentation, which only PQ reads. A prediction
    states its `task` where it was given more than the image: "sgcls" or "predcls". It is `cut` if
    it was shortened for reading, so that its recall is not the model's. A video's frame has its
    position among all frames, from 0, and its `time` in seconds.
    """

    image_id: str | int | None = None
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    entities: list[Entity]
    relations: list[Relation]
    segments: list[Entity] | None = None
    task: Literal["sgdet", "sgcls", "predcls"] | None = None
    cut: bool = False
    frame: int | None = None
    time: float | None = None

    @property
    def key(self) -> str:
        """What pairs a prediction with its ground truth; ids 7 and "7" are one image."""
        return str(self.file_name if self.image_id is None else self.image_id)

    def keeping(self, positions: Iterable[int]) -> "SceneGraph":
        """A copy with only these entities, in this order, and the relations among them."""
        new = {old: i for i, old in enumerate(positions)}
        relations = [
            replace(r, subject=new[r.subject], object=new[r.object])
            for r in self.relations
            if r.subject in new and r.object in new
        ]
        return replace(self, entities=[self.entities[old] for old in new], relations=relations)

    def excess(self, max_relations: int) -> str | None:
        """Which limit the record is past, if any."""
        for what, parts, limit in (
            ("entities", self.entities, MAX_ENTITIES),
            ("relations", self.relations, max_relations),
            ("segments", self.segments or (), MAX_ENTITIES),
        ):
            if len(parts) > limit:
                return f"the image has {len(parts):,} {what}, and the limit is {limit:,}"
        return None


class Event(Struct, gc=False):
    """A relation that held between two tracks, from `start` until `end`, in seconds."""

    video: str
    subject: int
    subject_label: str
    predicate: str
    object: int
    object_label: str
    start: float
    end: float
    score: float

    @property
    def names(self) -> tuple[str, str]:
        return f"{self.subject_label} {self.subject}", f"{self.object_label} {self.object}"

    @property
    def weight(self) -> float:
        """How much it matters where not all events can be shown."""
        return self.score * (self.end - self.start)

    def __str__(self) -> str:
        triplet = f" --{self.predicate}--> ".join(self.names)
        return f"{self.start:.1f} to {self.end:.1f} s: {triplet} ({self.score:.2g})"


class Vocabulary(Struct, frozen=True):
    """Class names in label order, with no background. `stuff` is the part of `entities`
    that has no instances, such as sky."""

    entities: tuple[str, ...]
    predicates: tuple[str, ...]
    stuff: tuple[str, ...] = ()

    def composed(self) -> "Vocabulary":
        parts = self.entities, self.predicates, self.stuff
        return Vocabulary(*(tuple(map(composed, names)) for names in parts))

    def fault(self) -> str | None:
        """Why these names cannot number a model's outputs, if they cannot."""
        for names in self.entities, self.predicates:
            if len(names) > MAX_CLASSES:
                return f"a class list has {len(names):,} names, and the limit is {MAX_CLASSES:,}"
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                return f"a class list has {repeated[0]!r} more than once"
        strays = set(self.stuff) - set(self.entities)
        return f"the stuff class {min(strays)!r} is not an entity class" if strays else None
