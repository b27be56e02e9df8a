"""GQA's scene graphs (Hudson and Manning, 2019).

The official files are the splits train and val. With SGTR's two lists of image ids beside them,
the splits are SGTR's: val is the start of the training list, and test is the official val.
"""

from contextlib import suppress
from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, read_images_by_id, read_json, stated_picture
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.records import composed

_SGTR_SOURCES = {"train": "train", "val": "train", "test": "val"}
_SGTR_VAL_SHARE = 0.08
SIDES = ("to the left of", "to the right of")


class _Edge(Struct, gc=False):
    name: str
    object: str | int


class _Object(Struct, gc=False):
    name: str
    x: float
    y: float
    w: float
    h: float
    relations: list[_Edge]


class _Image(Struct, gc=False):
    objects: dict[str, _Object]
    width: int | None = None
    height: int | None = None
    file_name: str | None = None


_decode = decoder(_Image)


def _has_id_lists(path: Path) -> bool:
    return base.find(path.parent, "*_images_id_list.json") is not None


def _split_files(layout: base.Layout) -> dict[str, Path]:
    files = layout.files
    if base.WHOLE in files or not any(map(_has_id_lists, files.values())):
        return files
    return {
        split: files.get(name)
        or base.require(layout.folder, f"{name}_sceneGraphs.json", origin="GQA")
        for split, name in _SGTR_SOURCES.items()
    }


def _listed_ids(path: Path, split: str, images: int) -> list[str]:
    listing = base.require(
        path.parent, f"{_SGTR_SOURCES[split]}_images_id_list.json", origin="SGTR"
    )
    ids = list(map(str, read_json(listing, list[str | int])))
    held = max(1, int(_SGTR_VAL_SHARE * images))
    return {"train": ids[held:], "val": ids[:held], "test": ids}[split]


def _vocabulary(files: dict[Path, dict[str, Raw]]) -> Vocabulary:
    classes, predicates = set(), set()
    for raw in (raw for images in files.values() for raw in images.values()):
        # A malformed image is reported when its own split is read.
        with suppress(*BAD_JSON):
            objects = _decode(raw).objects.values()
            classes.update([thing.name for thing in objects])
            predicates.update([edge.name for thing in objects for edge in thing.relations])
    return Vocabulary(
        *(tuple(sorted(set(map(composed, names)))) for names in (classes, predicates))
    )


def _graph(image_id: str, image: _Image, pictures: Pictures) -> SceneGraph:
    positions = {key: position for position, key in enumerate(sorted(image.objects))}
    objects = [image.objects[key] for key in positions]
    return SceneGraph(
        image_id=image_id,
        file_name=pictures.name_for(image_id, image.file_name),
        width=image.width,
        height=image.height,
        # A negative size becomes none, which `data check` reports and the benchmark drops.
        entities=[
            Entity(o.name, (o.x, o.y, o.x + max(o.w, 0), o.y + max(o.h, 0))) for o in objects
        ],
        relations=[
            Relation(subject, base.look_up(positions, str(edge.object), "object"), edge.name)
            for subject, thing in enumerate(objects)
            for edge in thing.relations
        ],
    )


def _load(layout: base.Layout, split: str) -> base.Split:
    files = {path: read_images_by_id(path) for path in set(layout.files.values())}
    path = layout.files[split]
    images, pictures = files[path], Pictures(layout.folder / "images", layout.folder)
    listed = split != base.WHOLE and _has_id_lists(path)

    def parse(key: str) -> SceneGraph:
        image = _decode(raw := base.look_up(images, key, "scene graph"))
        image.file_name = image.file_name or stated_picture(raw)
        return _graph(key, image, pictures)

    ids = _listed_ids(path, split, len(images)) if listed else list(images)
    records = base.parse_each(path, ids, parse, str)
    return base.Split(path, _vocabulary(files), records, pictures, inferred=True)


GQA = base.Reader(
    "GQA",
    _load,
    [("object", "objects relations name x y w h")],
    [f"{place}{s}_sceneGraphs.json" for s in ("train", "val") for place in ("", "sceneGraphs/")],
    _split_files,
    filters={
        "drop_empty_boxes": True,
        "drop_negative_boxes": True,
        "drop_predicates": SIDES,
        **base.RELATED_ONLY,
    },
    # Even fifty of its images have hundreds of names. Users' own data may have left and right too.
    is_published=lambda names: set(SIDES) <= set(names.predicates) and len(names.entities) >= 200,
    by_name=True,
)
