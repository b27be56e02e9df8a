"""Open Images V6 in PySGG's layout, which SGTR also reads."""

from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph import Box, Entity, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures

NAME = "Open Images (PySGG)"
CATEGORIES = ("annotations/categories_dict.json", "categories_dict.json")
_FILES = {
    split: (f"annotations/vrd-{split}-anno.json", f"vrd-{split}-anno.json") for split in base.SPLITS
}
MARKERS = tuple(name for names in _FILES.values() for name in names)
FILTERS = base.RELATED_ONLY


class _Categories(Struct):
    obj: tuple[str, ...]
    rel: tuple[str, ...]


class _Image(Struct, gc=False):
    img_fn: str
    img_size: tuple[int, int]
    bbox: list[Box]
    det_labels: list[int]
    rel: list[tuple[int, int, int]]


def read_categories(path: Path) -> Vocabulary:
    categories = read_json(path, _Categories)
    return Vocabulary(categories.obj, categories.rel)


def split_files(folder: Path) -> dict[str, Path]:
    return base.existing(folder, _FILES)


def load(folder: Path, split: str) -> base.Split:
    path = split_files(folder)[split]
    vocabulary = read_categories(base.require(folder, *CATEGORIES, origin="PySGG"))
    decode = decoder(_Image)

    def parse(raw: Raw) -> SceneGraph:
        image = decode(raw)
        if len(image.bbox) != len(image.det_labels):
            raise InputError("bbox and det_labels differ in length")
        labels = [base.name_at(vocabulary.entities, i, "class") for i in image.det_labels]
        return SceneGraph(
            image_id=image.img_fn,
            file_name=f"{image.img_fn}.jpg",
            width=image.img_size[0],
            height=image.img_size[1],
            entities=list(map(Entity, labels, image.bbox)),
            relations=base.named_relations(image.rel, vocabulary.predicates),
        )

    images = read_json(path, list[Raw])
    records = base.parse_each(path, images, parse, lambda raw: raw_name(raw, "img_fn"))
    return base.Split(path, vocabulary, records, Pictures(folder / "images"))
