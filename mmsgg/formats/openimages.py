"""Open Images: V6 in PySGG's layout, which SGTR also reads, and the official CSV files."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base, text_files
from mmsgg.formats.checks import from_fractions, sorted_names
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph import Box, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import MAX_FRACTION, Pictures
from mmsgg.graph.records import composed

_CATEGORIES = ("annotations/categories_dict.json", "categories_dict.json")
_CATEGORIES_SIGNS = [("object", "obj rel")]
_CLASS_NAMES = ("*class-descriptions-boxable*.csv", "*class-descriptions*.csv", "*[cC]lass*.[ct]sv")
_END = ("LabelName", "XMin", "YMin", "XMax", "YMax")
_COLUMNS = ("ImageID", "RelationshipLabel", *(f"{name}{end}" for end in "12" for name in _END))
# Such a row gives an entity an attribute, and its second label is no class.
_ATTRIBUTE = "is"
# How the ids of Open Images' own classes begin.
_PUBLISHED = "/m/"
_JOINT = "\0"


class _Categories(Struct):
    obj: tuple[str, ...]
    rel: tuple[str, ...]


class _Image(Struct, gc=False):
    img_fn: str | int
    img_size: tuple[int, int]
    bbox: list[Box]
    det_labels: list[int]
    rel: list[tuple[int, int, int]]


def _read_categories(path: Path) -> Vocabulary:
    categories = read_json(path, _Categories)
    return Vocabulary(categories.obj, categories.rel)


def _load_pysgg(layout: base.Layout, split: str) -> base.Split:
    path, folder = layout.files[split], layout.folder
    lists = (
        base.find(path.parent, signs=_CATEGORIES_SIGNS)
        if not base.find(folder, *_CATEGORIES)
        else None
    )
    vocabulary = _read_categories(lists or base.require(folder, *_CATEGORIES, origin="PySGG"))
    pictures = Pictures(folder / "images", folder)
    decode = decoder(_Image)

    def parse(raw: Raw) -> SceneGraph:
        image = decode(raw)
        if len(image.bbox) != len(image.det_labels):
            raise InputError("bbox and det_labels differ in length")
        labels = [base.name_at(vocabulary.entities, i, "class") for i in image.det_labels]
        return SceneGraph(
            image_id=image.img_fn,
            file_name=pictures.name_for(image.img_fn),
            width=image.img_size[0],
            height=image.img_size[1],
            entities=list(map(Entity, labels, image.bbox)),
            relations=base.named_relations(image.rel, vocabulary.predicates),
        )

    images = read_json(path, list[Raw])
    records = base.parse_each(path, images, parse, lambda raw: raw_name(raw, "img_fn"))
    return base.Split(path, vocabulary, records, pictures)


def _class_names(folder: Path) -> dict[str, str]:
    path = base.find(folder, *_CLASS_NAMES)
    rows = [row[:2] for _, row in text_files.rows(path) if row[1:] and all(row[:2])] if path else []
    # A header or a title has no id. Open Images' ids begin with "/", and a user's own may not.
    ordered = (row if row[0].startswith("/") else row[::-1] for row in rows)
    published = {key: name.lower() for key, name in ordered if key.startswith("/")}
    return published or {key: name for key, name in rows if key.lower() != "labelname"}


def _predicate(label: str) -> str:
    return label.replace("_", " ")


def _csv_rows(path: Path) -> Iterator[tuple[str, ...]]:
    return text_files.columns(path, _COLUMNS)


def _csv_vocabulary(layout: base.Layout, classes: dict[str, str]) -> Vocabulary:
    """PySGG's lists where its file is there, so that both layouts give one vocabulary.

    Where no file names the classes, the rows' labels are names, and are added to `classes`.
    """
    if classes and (path := base.find(layout.folder, *_CATEGORIES)):
        return _read_categories(path)
    used = {(row[2], row[1], row[7]) for path in layout.files.values() for row in _csv_rows(path)}
    relations = [triplet for triplet in used if triplet[1].lower() != _ATTRIBUTE]
    if not classes:
        labels = {triplet[0] for triplet in used} | {triplet[2] for triplet in relations}
        if any(label.startswith(_PUBLISHED) for label in labels):
            listing = base.require(layout.folder, *_CLASS_NAMES[:2], origin="Open Images")
            raise InputError(f"{listing}: it has no row with an id and a name")
        classes.update({name: name for name in sorted_names(layout.folder, labels)})
    predicates = sorted_names(layout.folder, (_predicate(triplet[1]) for triplet in relations))
    return Vocabulary(tuple(dict.fromkeys(map(composed, classes.values()))), predicates)


def _load_csv(layout: base.Layout, split: str) -> base.Split:
    path, folder = layout.files[split], layout.folder
    # One string a row: the official training file has millions, and tuples take six times more.
    images: dict[str, list[str]] = defaultdict(list)
    for row in _csv_rows(path):
        images[row[0]].append(_JOINT.join(row[1:]))
    classes = _class_names(folder)
    vocabulary = _csv_vocabulary(layout, classes)
    places = [split.replace("val", "validation"), split, "images", "."]
    if split == base.WHOLE:
        places = [*places[2:], "train", "validation", "test"]
    pictures = Pictures(*(folder / place for place in places))

    def parse(image_id: str) -> SceneGraph:
        found, relations = base.DistinctEntities(), []

        def position(label: str, *box: str) -> int:
            # A fraction has no thousands, so a comma in it is a decimal comma.
            x1, y1, x2, y2 = (float(value.replace(",", ".")) for value in box)
            if max(x2, y2) > MAX_FRACTION:
                raise InputError(f"the box {[x1, y1, x2, y2]} is not in fractions of the image")
            return found.position(base.look_up(classes, composed(label), "class"), (x1, y1, x2, y2))

        for line in images[image_id]:
            label, *ends = line.split(_JOINT)
            subject = position(*ends[:5])
            if label.lower() != _ATTRIBUTE:
                relations.append(Relation(subject, position(*ends[5:]), _predicate(label)))
        return SceneGraph(
            image_id=image_id,
            file_name=pictures.name_for(image_id),
            entities=found.entities(),
            relations=relations,
        )

    records, finish = base.parse_each(path, images, parse, str), partial(from_fractions, pictures)
    return base.Split(path, vocabulary, records, pictures, finish, in_fractions=True)


PYSGG = base.Reader(
    "Open Images (PySGG)",
    _load_pysgg,
    [("list", "img_fn bbox det_labels rel")],
    [f"{place}vrd-{s}-anno.json" for s in base.SPLITS for place in ("annotations/", "")],
    filters=base.RELATED_ONLY,
    is_published=base.sized((601, 30), (57, 9)),
)
CSV = base.Reader(
    "Open Images (CSV)",
    _load_csv,
    [("text", "imageid labelname1 labelname2 relationshiplabel")],
    ["*vrd.csv"],
    filters=base.RELATED_ONLY,
    # The releases differ in their predicates, and all have about 600 boxable classes or more.
    is_published=lambda names: len(names.entities) >= 590,
)
