"""Open Images' official relationship CSV files."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.formats import base, openimages
from mmsgg.formats.json_files import check_size
from mmsgg.formats.pictures import picture_size
from mmsgg.graph import Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures

NAME = "Open Images (CSV)"
MARKERS = ("*vrd.csv",)
FILTERS = base.RELATED_ONLY
_OFFICIAL = {"train": "train", "val": "validation", "test": "test"}
_END = ("LabelName", "XMin", "YMin", "XMax", "YMax")
_COLUMNS = ("ImageID", "RelationshipLabel", *(f"{name}{end}" for end in "12" for name in _END))
# Such a row gives an entity an attribute, and its second label is no class.
_ATTRIBUTE = "is"
_JOINT = "\0"


def split_files(folder: Path) -> dict[str, Path]:
    return base.existing(folder, {split: [f"*{name}*vrd.csv"] for split, name in _OFFICIAL.items()})


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    check_size(path, path.stat().st_size)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, skipinitialspace=True)
            yield from ((rows.line_num, row) for row in rows if any(row))
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: not a UTF-8 CSV file ({error})") from error


def _rows(path: Path) -> Iterator[tuple[str, ...]]:
    """The fields of `_COLUMNS`, row by row."""
    lines = _lines(path)
    header = [name.strip() for name in next(lines, (0, []))[1]]
    if missing := [name for name in _COLUMNS if name not in header]:
        raise InputError(f"{path}: the comma-separated first line has no column {missing[0]!r}")
    pick = itemgetter(*map(header.index, _COLUMNS))
    for number, row in lines:
        if len(row) != len(header):
            raise InputError(f"{path}: line {number} has {len(row)} fields, not {len(header)}")
        if _JOINT in "".join(row):
            raise InputError(f"{path}: line {number} has a NUL byte")
        yield tuple(map(str.strip, pick(row)))


def _predicate(label: str) -> str:
    return label.replace("_", " ")


def _vocabulary(folder: Path, classes: dict[str, str]) -> Vocabulary:
    """PySGG's lists where its file is there, so that both layouts give one vocabulary."""
    if path := base.find(folder, *openimages.CATEGORIES):
        return openimages.read_categories(path)
    labels = {row[1] for path in split_files(folder).values() for row in _rows(path)}
    predicates = sorted(set(map(_predicate, labels - {_ATTRIBUTE})))
    return Vocabulary(tuple(dict.fromkeys(classes.values())), tuple(predicates))


def _to_pixels(pictures: Pictures, graph: SceneGraph, masks: bool) -> SceneGraph:
    """The file's boxes are fractions, and only the picture knows its size."""
    graph.width, graph.height = width, height = picture_size(pictures.path(str(graph.file_name)))
    for entity in graph.entities:
        x1, y1, x2, y2 = entity.bbox
        entity.bbox = (x1 * width, y1 * height, x2 * width, y2 * height)
    return graph


def load(folder: Path, split: str) -> base.Split:
    path = split_files(folder)[split]
    names = base.require(
        folder, "*class-descriptions-boxable*.csv", "*class-descriptions*.csv", origin="Open Images"
    )
    classes = {row[0]: row[1].lower() for _, row in _lines(names) if row[0][:1] == "/" and row[1:]}
    # One string a row: the official training file has millions, and tuples take six times more.
    images: dict[str, list[str]] = defaultdict(list)
    for row in _rows(path):
        images[row[0]].append(_JOINT.join(row[1:]))

    def parse(image_id: str) -> SceneGraph:
        found, relations = base.DistinctEntities(), []

        def position(label: str, *box: str) -> int:
            x1, y1, x2, y2 = map(float, box)
            return found.position(base.look_up(classes, label, "class"), (x1, y1, x2, y2))

        for line in images[image_id]:
            label, *ends = line.split(_JOINT)
            subject = position(*ends[:5])
            if label != _ATTRIBUTE:
                relations.append(Relation(subject, position(*ends[5:]), _predicate(label)))
        return SceneGraph(
            image_id=image_id,
            file_name=f"{image_id}.jpg",
            entities=found.entities(),
            relations=relations,
        )

    pictures = Pictures(folder / _OFFICIAL[split], folder / "images")
    records = base.parse_each(path, images, parse, str)
    finish = partial(_to_pixels, pictures)
    return base.Split(path, _vocabulary(folder, classes), records, pictures, finish)
