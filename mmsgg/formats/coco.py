"""COCO detection files: alone, with relations in them (SGG-Benchmark), or with the relations of
all splits in rel.json (RelTR and EGTR). Also the list of results that detectors write."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError, plain
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json, stated_pictures
from mmsgg.formats.outline import outline
from mmsgg.formats.placeholders import is_placeholder
from mmsgg.graph import Box, Entity, Relation, Rle, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.records import composed

_Id = int | str
# A relation between two annotation ids.
Row = tuple[_Id, _Id, str]
_SIGN = "images annotations categories"
_RELTR_SIGN = "object", "rel_categories train"
# VG150, and Open Images V6 as RelTR and as PySGG count its classes.
_is_published = base.sized((150, 50), (288, 30), (289, 30), (601, 30))


class _Category(Struct):
    id: int
    name: str
    supercategory: str | None = None


class _Image(Struct, gc=False):
    id: _Id
    file_name: str | None = None
    width: int | None = None
    height: int | None = None


class _Annotation(Struct, gc=False):
    bbox: Box
    category_id: int
    id: _Id | None = None
    iscrowd: bool | float = False
    segmentation: Rle | list[list[float]] | None = None

    def entity(self, label: str) -> Entity:
        x, y, w, h = self.bbox
        mask = self.segmentation if self.segmentation != [[]] else None
        return Entity(label, (x, y, x + w, y + h), mask=mask or None, crowd=bool(self.iscrowd))


class _Relation(Struct, gc=False):
    subject_id: _Id
    object_id: _Id
    predicate_id: int


class _OfImage(Struct, gc=False):
    image_id: _Id


class _Lists(Struct):
    categories: list[_Category]
    rel_categories: list[_Category | str] = []


class _File(_Lists, kw_only=True):
    images: list[_Image]
    annotations: list[Raw]
    rel_annotations: list[Raw] = []


class _Images(Struct):
    images: list[Raw]


# An image's relations, given its id and its annotations.
_Relations = Callable[[str, list[_Annotation]], list[Relation]]


def _names_by_id(path: Path, listed: Iterable[_Category | str], first: int = 1) -> dict[int, str]:
    """Names in the order of their ids. Bare names are numbered from `first`."""
    numbered = (_Category(i, c) if isinstance(c, str) else c for i, c in enumerate(listed, first))
    ordered = sorted(numbered, key=lambda category: category.id)
    for a, b in pairwise(ordered):
        if a.id == b.id and a.name != b.name:
            raise InputError(f"{path}: {a.name!r} and {b.name!r} both have the id {a.id}")
    return {category.id: category.name for category in ordered}


def _predicates(path: Path, lists: _Lists) -> dict[int, str]:
    first = lists.rel_categories[0] if lists.rel_categories else None
    from_zero = isinstance(first, str) and is_placeholder(first, predicate=True)
    return _names_by_id(path, lists.rel_categories, 0 if from_zero else 1)


def _joined(tables: Iterable[dict[int, str]]) -> tuple[str, ...]:
    """The names of several splits, each of which may number them in its own way."""
    return tuple(dict.fromkeys(composed(name) for table in tables for name in table.values()))


def _parents(categories: list[_Category]) -> set[str]:
    """Roboflow lists the project's name as a category, and as the others' supercategory."""
    groups = {plain(c.supercategory or "") for c in categories}
    roots = (c.name for c in categories if plain(c.supercategory or "none") == "none")
    return {composed(name) for name in roots if plain(name) in groups}


def _by_image(path: Path, rows: list[Raw]) -> dict[str, list[Raw]]:
    decode, groups = decoder(_OfImage), defaultdict(list)
    for row in rows:
        try:
            groups[str(decode(row).image_id)].append(row)
        except BAD_JSON as error:
            raise InputError(f"{path}: {raw_name(row)}: {error}") from error
    return groups


def _pictures(folder: Path, path: Path, split: str) -> Pictures:
    """Roboflow's are beside the file, and COCO's own in a folder such as `val2017`."""
    named = path.name.partition(".")[0].rpartition("_")[2]
    places = [root / name for name in (named, split) for root in (folder, folder / "images")]
    usual = [path.parent] if path.name.startswith("_annotations") else []
    return Pictures(*usual, *filter(Path.is_dir, places), folder / "images", path.parent, folder)


def _split(
    layout: base.Layout,
    split: str,
    file: _File,
    related: Iterable[str],
    relations: _Relations,
    predicates: tuple[str, ...] | None = None,
) -> base.Split:
    """`related` are the ids of the images that relations refer to."""
    path = layout.files[split]
    lists = {p: file if p == path else read_json(p, _Lists) for p in layout.files.values()}
    classes, rows = _names_by_id(path, file.categories), _by_image(path, file.annotations)
    decode, pictures = decoder(_Annotation), _pictures(layout.folder, path, split)
    if not all(image.file_name for image in file.images):  # LVIS states only a coco_url.
        names = stated_pictures(path, read_json(path, _Images).images)
        for image, name in zip(file.images, names, strict=True):
            image.file_name = image.file_name or name

    def parse(image: _Image) -> SceneGraph:
        found = [decode(row) for row in rows.get(str(image.id), ())]
        return SceneGraph(
            image_id=image.id,
            file_name=pictures.name_for(image.id, image.file_name),
            width=image.width,
            height=image.height,
            entities=[a.entity(base.look_up(classes, a.category_id, "category")) for a in found],
            relations=relations(str(image.id), found),
        )

    strays = sorted({*rows, *related} - {str(image.id) for image in file.images})
    cause = "it has labels, but is not in the list of images"
    records = chain(
        base.parse_each(path, file.images, parse, lambda image: image.id),
        [base.Problem(str(path), key, cause) for key in strays],
    )
    vocabulary = Vocabulary(
        _joined(_names_by_id(where, each.categories) for where, each in lists.items()),
        predicates or _joined(_predicates(where, each) for where, each in lists.items()),
    )
    parents = _parents([category for each in lists.values() for category in each.categories])
    return base.Split(path, vocabulary, records, pictures, parents=parents)


def _by_annotation_id(rows: Iterable[Row], annotations: list[_Annotation]) -> list[Relation]:
    positions = {str(annotation.id): i for i, annotation in enumerate(annotations)}
    if len(positions) != len(annotations):
        raise InputError("two of its annotations have the same id")
    position = partial(base.look_up, positions, what="annotation of this image")
    return [Relation(position(str(s)), position(str(o)), predicate) for s, o, predicate in rows]


def with_relations(
    path: Path, rows: Mapping[str, list[Row]], predicates: tuple[str, ...]
) -> base.Split:
    """The images of a COCO file that `rows` has, with those relations."""
    loaded = _split(
        base.Layout(path.parent, {base.WHOLE: path}),
        base.WHOLE,
        read_json(path, _File),
        rows,
        lambda key, annotations: _by_annotation_id(rows.get(key, ()), annotations),
        predicates,
    )
    loaded.records = (g for g in loaded.records if isinstance(g, base.Problem) or g.key in rows)
    return loaded


def _load(layout: base.Layout, split: str) -> base.Split:
    path = layout.files[split]
    if outline(path).has("object", "segments_info"):
        raise InputError(
            f"{path}: it is COCO's panoptic file, which has no relations; PSG's psg.json adds them"
        )
    file = read_json(path, _File)
    rows, predicates = _by_image(path, file.rel_annotations), _predicates(path, file)
    decode = decoder(_Relation)

    def relations(key: str, annotations: list[_Annotation]) -> list[Relation]:
        if key not in rows:
            return []
        listed = map(decode, rows[key])
        named = [
            (r.subject_id, r.object_id, base.look_up(predicates, r.predicate_id, "predicate"))
            for r in listed
        ]
        return _by_annotation_id(named, annotations)

    loaded = _split(layout, split, file, rows, relations)
    unread = [] if rows else [k for k in outline(path).keys if re.search("relat|triplet", k)]
    cause = "relations are read from rel_annotations and rel_categories, and not from {}".format
    warnings = [base.Problem(str(path), None, cause(key), "warning") for key in unread]
    loaded.records = chain(loaded.records, warnings)
    return loaded


def reltr_relations(folder: Path) -> Path | None:
    """The file that makes a folder of COCO files RelTR's."""
    return base.find(folder, "rel.json", signs=[_RELTR_SIGN])


def _reltr_files(layout: base.Layout) -> dict[str, Path]:
    if base.WHOLE not in layout.files:
        return layout.files
    base.require(layout.folder, *(f"*{split}*.json" for split in base.SPLITS))
    found = {s: base.find(layout.folder, f"{s}.json", f"*{s}*.json") for s in base.SPLITS}
    return {split: path for split, path in found.items() if path}


def _load_reltr(layout: base.Layout, split: str) -> base.Split:
    shared = base.require(layout.folder, "rel.json", signs=[_RELTR_SIGN])
    parts = read_json(shared, dict[str, Raw])
    try:
        names = decoder(list[str])(parts["rel_categories"])
        triplets = decoder(dict[str, Raw])(parts[split])
    except (KeyError, *BAD_JSON) as error:
        raise InputError(f"{shared}: it needs 'rel_categories' and {split!r} ({error})") from error
    predicates, decode = dict(enumerate(names)), decoder(list[tuple[int, int, int]])

    def relations(key: str, annotations: list[_Annotation]) -> list[Relation]:
        # The ends are positions among all of the image's annotations, crowds included.
        try:
            rows = decode(triplets.get(key, b"[]"))
        except BAD_JSON as error:
            raise InputError(f"its triplets in {shared.name}: {error}") from error
        return [Relation(s, o, base.look_up(predicates, p, "predicate")) for s, o, p in rows]

    file = read_json(layout.files[split], _File)
    return _split(layout, split, file, triplets, relations, tuple(names))


def _load_results(layout: base.Layout, split: str) -> base.Split:
    path = layout.files[split]
    if not layout.boxes_only:
        raise InputError(
            f"{path}: it is a detector's COCO results, which name no images or classes. "
            "It can serve as `mmsgg predict --boxes`, but not as labels"
        )
    rows, decode = _by_image(path, read_json(path, list[Raw])), decoder(_Annotation)

    def parse(key: str) -> SceneGraph:
        entities = [decode(row).entity("") for row in rows[key]]
        return SceneGraph(image_id=key, entities=entities, relations=[])

    return base.Split(
        path, Vocabulary(("",), ()), base.parse_each(path, rows, parse, str), Pictures()
    )


RELTR = base.Reader(
    "RelTR",
    _load_reltr,
    [],
    ["rel.json"],
    _reltr_files,
    base.RELATED_ONLY,
    is_published=_is_published,
)
SGG_BENCHMARK = base.Reader(
    "SGG-Benchmark",
    _load,
    [("object", f"{_SIGN} rel_annotations")],
    [f"{name}/_annotations.coco.json" for name in ("train", "val", "valid", "test")],
    filters=base.RELATED_ONLY,
    is_published=base.sized((150, 50), (133, 56)),
)
COCO = base.Reader("COCO", _load, [("object", _SIGN)], last_resort=True)
RESULTS = base.Reader(
    "COCO results", _load_results, [("list", "image_id category_id bbox")], last_resort=True
)
