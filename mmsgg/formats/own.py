"""Our own format: one JSON file per split, with names for labels."""

from contextlib import suppress
from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats.base import SPLITS, Split, existing, parse_each
from mmsgg.formats.checks import check_class_lists, lookalikes
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.records import composed
from mmsgg.graph.versions import Versioned

NAME = "mmsgg"
_FILES = {split: (f"{split}.json", f"{split}.json.gz") for split in SPLITS}
MARKERS = tuple(name for names in _FILES.values() for name in names)
# Passing these over would validate on a part of the training images instead.
_OTHER_VAL = ("valid.json", "valid.json.gz", "validation.json", "validation.json.gz")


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


def split_files(folder: Path) -> dict[str, Path]:
    for plain, zipped in _FILES.values():
        if (folder / plain).exists() and (folder / zipped).exists():
            raise InputError(f"{folder}: it has both {plain} and {zipped}; keep one of them")
    return existing(folder, _FILES | {"val": _FILES["val"] + _OTHER_VAL})


def _names_in_use(images: list[Raw], labels: set, predicates: set) -> None:
    decode = decoder(_Names)
    for raw in images:
        # A malformed image is reported when its own split is read.
        with suppress(*BAD_JSON):
            image = decode(raw)
            labels.update([entity.label for entity in image.entities])
            predicates.update([relation.predicate for relation in image.relations])


def _inferred(path: Path, names: set[str], field: str) -> tuple[str, ...]:
    ordered = tuple(sorted({composed(name) for name in names if name}))
    if cause := next(lookalikes(ordered), None):
        raise InputError(
            f"{path}: {cause}; spell them alike in every split, or list both in {field}"
        )
    return ordered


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
        entities = entities or _inferred(path, labels, "entity_classes")
        predicates = predicates or _inferred(path, used, "predicate_classes")
    return Vocabulary(entities, predicates, stuff)


def _read_file(path: Path) -> _File:
    try:
        return read_json(path, _File)
    except InputError as error:
        if not str(error).endswith(("required field `images`", "Expected `object`, got `array`")):
            raise
        raise InputError(
            f"{error}; an annotation file is one object with a list of images. For another "
            "format, name the data set's folder"
        ) from None


def load_file(path: Path, siblings: list[Path] | None = None) -> Split:
    """One file. `siblings` are all the files that share its vocabulary, itself included."""
    file = _read_file(path)
    vocabulary = _vocabulary(siblings or [path], path, file)
    declared = Vocabulary(
        file.entity_classes or vocabulary.entities, file.predicate_classes or vocabulary.predicates
    )
    check_class_lists(path, declared)
    records = parse_each(
        path, file.images, decoder(SceneGraph), lambda raw: raw_name(raw, "image_id", "file_name")
    )
    pictures = Pictures(path.parent / "images", path.parent)
    return Split(path, vocabulary, records, pictures, declared=declared)


def load(folder: Path, split: str) -> Split:
    files = split_files(folder)
    return load_file(files[split], list(files.values()))
