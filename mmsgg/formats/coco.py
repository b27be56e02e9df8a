"""The COCO detection files on which RelTR's and SGG-Benchmark's formats build."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name
from mmsgg.graph import Box, Entity, Relation, Rle, SceneGraph
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.records import composed

Id = int | str


class Category(Struct):
    id: int
    name: str


class Image(Struct, gc=False):
    id: Id
    file_name: str
    width: int | None = None
    height: int | None = None


class Annotation(Struct, gc=False):
    id: Id
    bbox: Box
    category_id: int
    iscrowd: bool | float = False
    segmentation: Rle | list[list[float]] | None = None


class OfImage(Struct, gc=False):
    image_id: Id


class Categories(Struct):
    categories: list[Category]


class File(Categories):
    images: list[Image]
    annotations: list[Raw]


def names_by_id(path: Path, categories: Iterable[Category]) -> dict[int, str]:
    """Names in the order of their ids. Id 0 is a background only if its name says so."""
    ordered = sorted(categories, key=lambda category: category.id)
    for a, b in pairwise(ordered):
        if a.id == b.id and a.name != b.name:
            raise InputError(f"{path}: {a.name!r} and {b.name!r} both have the id {a.id}")
    return {c.id: c.name for c in ordered if c.id or c.name.strip("_").lower() != "background"}


def joined(tables: Iterable[dict[int, str]]) -> tuple[str, ...]:
    """The names of several splits, each of which may number them in its own way."""
    return tuple(dict.fromkeys(composed(name) for table in tables for name in table.values()))


def by_image(path: Path, rows: list[Raw]) -> dict[str, list[Raw]]:
    """Groups rows by their image_id."""
    decode, groups = decoder(OfImage), defaultdict(list)
    for row in rows:
        try:
            groups[str(decode(row).image_id)].append(row)
        except BAD_JSON as error:
            raise InputError(f"{path}: {raw_name(row)}: {error}") from error
    return groups


def records(
    path: Path,
    file: File,
    related: Iterable[str],
    relations: Callable[[str, list[Annotation]], list[Relation]],
) -> Iterator[SceneGraph | base.Problem]:
    """Each image's record. `related` are the ids of the images that relations refer to."""
    classes, rows = names_by_id(path, file.categories), by_image(path, file.annotations)
    decode = decoder(Annotation)

    def entity(a: Annotation) -> Entity:
        x, y, w, h = a.bbox
        label = base.look_up(classes, a.category_id, "category")
        return Entity(
            label, (x, y, x + w, y + h), mask=a.segmentation or None, crowd=bool(a.iscrowd)
        )

    def parse(image: Image) -> SceneGraph:
        annotations = [decode(row) for row in rows.get(str(image.id), ())]
        return SceneGraph(
            image_id=image.id,
            file_name=image.file_name,
            width=image.width,
            height=image.height,
            entities=list(map(entity, annotations)),
            relations=relations(str(image.id), annotations),
        )

    yield from base.parse_each(path, file.images, parse, lambda image: image.id)
    for key in sorted({*rows, *related} - {str(image.id) for image in file.images}):
        yield base.Problem(str(path), key, "it has labels, but is not in the list of images")
