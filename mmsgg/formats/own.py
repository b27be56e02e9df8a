"""Our own formats: one JSON file per split, with names for labels, and predictions as labels."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats.base import SPLITS, Layout, Reader, Split, names_in_use, parse_each
from mmsgg.formats.checks import check_class_lists, sorted_names
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.predictions import read_predictions
from mmsgg.graph.records import composed
from mmsgg.graph.versions import Versioned

_decode = decoder(SceneGraph)


class _Lists(Versioned, kw_only=True):
    entity_classes: tuple[str, ...] = ()
    predicate_classes: tuple[str, ...] = ()
    stuff_classes: tuple[str, ...] = ()


class _File(_Lists):
    images: list[Raw]


class _Name(Struct, gc=False):
    label: str | None = None
    predicate: str | None = None


class _Names(Struct, gc=False):
    entities: list[_Name]
    relations: list[_Name]


def _split_files(layout: Layout) -> dict[str, Path]:
    for path in layout.files.values():
        if (zipped := path.with_name(f"{path.name}.gz")).exists() and path.stem in SPLITS:
            raise InputError(
                f"{layout.folder}: it has both {path.name} and {zipped.name}; keep one of them"
            )
    return layout.files


def _names_in_use(images: list[Raw], labels: set, predicates: set) -> None:
    decode = decoder(_Names)
    for raw in images:
        # A malformed image is reported when its own split is read.
        with suppress(*BAD_JSON):
            image = decode(raw)
            labels.update([entity.label for entity in image.entities])
            predicates.update([relation.predicate for relation in image.relations])


def _vocabulary(paths: list[Path], path: Path, file: _File) -> Vocabulary:
    """The lists of all the files, joined in order; for a list that none has, the names in use."""
    lists = [file if other == path else read_json(other, _Lists) for other in paths]
    entities, predicates, stuff = (
        tuple(dict.fromkeys(composed(name) for each in lists for name in getattr(each, field)))
        for field in ("entity_classes", "predicate_classes", "stuff_classes")
    )
    if not entities or not predicates:
        labels, used = set(stuff), set[str]()
        for other in paths:
            _names_in_use((file if other == path else read_json(other, _File)).images, labels, used)
        entities = entities or sorted_names(path, labels, ", or list both in entity_classes")
        predicates = predicates or sorted_names(path, used, ", or list both in predicate_classes")
    return Vocabulary(entities, predicates, stuff)


def _boxes(raw: Raw) -> SceneGraph:
    """A record that may lack its relations and its entities' labels."""
    image = {"relations": []} | decoder(dict)(raw)
    if "entities" in image:
        entities = msgspec.convert(image["entities"], list[dict])
        image["entities"] = [entity | {"label": entity.get("label") or ""} for entity in entities]
    return _decode(msgspec.json.encode(image))


def _load(layout: Layout, split: str) -> Split:
    path = layout.files[split]
    file = read_json(path, _File)
    parse = _boxes if layout.boxes_only else _decode
    records = parse_each(path, file.images, parse, lambda r: raw_name(r, "image_id", "file_name"))
    pictures = Pictures(path.parent / "images", path.parent, layout.folder / "images")
    if layout.boxes_only:
        found = list(records)
        used = names_in_use(found)
        classes = ("", *file.entity_classes) if file.entity_classes else used.entities
        names = Vocabulary(classes, file.predicate_classes or used.predicates)
        return Split(path, names, found, pictures, inferred=True)
    vocabulary = _vocabulary(list(layout.files.values()), path, file)
    declared = Vocabulary(
        file.entity_classes or vocabulary.entities, file.predicate_classes or vocabulary.predicates
    )
    check_class_lists(path, declared)
    return Split(path, vocabulary, records, pictures, declared=declared)


def _load_lines(layout: Layout, split: str) -> Split:
    def graphs(path: Path) -> Iterator[SceneGraph]:
        return (graph for _, graph in read_predictions(path))

    path = layout.files[split]
    names = names_in_use(graph for each in layout.files.values() for graph in graphs(each))
    # `mmsgg predict` names a file as it was given, most often from the folder above its --out.
    above = path.absolute().parent.parent
    pictures = Pictures(Path(), above, path.parent / "images", path.parent)
    return Split(path, names, graphs(path), pictures, inferred=True)


_NAMES = ("train", "val", "test", "valid", "validation")
OWN = Reader(
    "mmsgg",
    _load,
    [("object", "images entities relations"), ("object", "images entity_classes")],
    [f"{name}.json{zipped}" for name in _NAMES for zipped in ("", ".gz")],
    _split_files,
    by_name=True,
)
PREDICTIONS = Reader(
    "mmsgg predictions",
    _load_lines,
    [("lines", "entities relations")],
    by_name=True,
    last_resort=True,
)
