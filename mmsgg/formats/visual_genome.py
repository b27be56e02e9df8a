"""Visual Genome as its site gives it (Krishna et al., 2017), where names are free text."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json, stated_picture, stated_pictures
from mmsgg.formats.outline import outline
from mmsgg.formats.pictures import picture_size
from mmsgg.graph import Entity, Relation, SceneGraph
from mmsgg.graph.annotations import PICTURE_SUFFIXES, Pictures
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.limits import MAX_COORDINATE
from mmsgg.graph.records import composed

_Id = int | str
_Side = Annotated[int, Meta(ge=0, lt=MAX_COORDINATE)]
_PLACES = ("VG_100K", "VG_100K_2", "images", "images/VG_100K", "images/VG_100K_2", ".")
_OBJECTS_SIGN = "list", "objects x y w h"


class _Keyed(Struct, gc=False):
    image_id: _Id | None = None
    id: _Id | None = None  # In version 1.0.

    @property
    def key(self) -> _Id | None:
        return self.id if self.image_id is None else self.image_id


class Image(_Keyed, gc=False):
    """An entry of image_data.json. Users' own files name the image under various keys."""

    width: _Side | None = None
    height: _Side | None = None
    file_name: str | None = None
    filename: str | None = None
    file_path: str | None = None
    image_path: str | None = None
    img_path: str | None = None
    path: str | None = None
    image_name: str | None = None
    url: str | None = None

    @property
    def is_from_site(self) -> bool:
        return "/VG_100K" in (self.url or "")

    def stated_name(self) -> str | None:
        stated = self.file_name or self.filename or self.file_path or self.image_path
        return stated or self.img_path or self.path or self.image_name

    def _file_name(self, pictures: Pictures) -> str | None:
        stated = self.stated_name()
        if not stated and (url := self.url):
            # The site's own address gives the same name as the id, without a search for the file.
            is_usual = self.is_from_site and url.endswith(f"/{self.key}.jpg")
            if not is_usual and url.partition("?")[0].lower().endswith(PICTURE_SUFFIXES):
                stated = url
        if stated or (self.key is not None and (self.width or pictures.folders[1:])):
            return pictures.name_for(str(self.key), stated)
        return None

    def graph(
        self, entities: list[Entity], relations: list[Relation], pictures: Pictures
    ) -> SceneGraph:
        return SceneGraph(
            image_id=self.key,
            file_name=self._file_name(pictures),
            width=self.width or None,
            height=self.height or None,
            entities=entities,
            relations=relations,
        )


def read_images(folder: Path, required: bool = False) -> list[Image] | None:
    """image_data.json or, under another name, a list of sizes that holds no labels."""
    others = sorted(base.candidates(folder), key=lambda p: "image" not in p.name.lower())
    sizes = (p for p in others if _lists_sizes(p))
    if not (path := base.find(folder, "image_data.json") or next(sizes, None)):
        if required:
            base.require(folder, "image_data.json", origin="Visual Genome")
        return None
    images = read_json(path, list[Image])
    if not all(image.is_from_site for image in images):
        names = stated_pictures(path, read_json(path, list[Raw]))
        for image, name in zip(images, names, strict=True):
            image.file_name = image.stated_name() or name
    return images


def _lists_sizes(path: Path) -> bool:
    seen = outline(path)
    labels = "objects", "relationships", "annotations"
    return seen.has("list", "width height") and all(map(seen.lacks, labels))


def pictures_in(folder: Path) -> Pictures:
    return Pictures(*(folder / place for place in _PLACES))


class _Object(Struct, gc=False):
    x: float
    y: float
    w: float
    h: float
    object_id: _Id | None = None
    id: _Id | None = None
    name: str = ""
    names: list[str] = []
    merged_object_ids: list[_Id] = []


class _Relationship(Struct, gc=False):
    """relationships.json holds its two ends, and scene_graphs.json their ids."""

    predicate: str
    subject: _Object | None = None
    object: _Object | None = None
    subject_id: _Id | None = None
    object_id: _Id | None = None


class _Labels(_Keyed, gc=False):
    objects: list[_Object] = []
    relationships: list[_Relationship] = []


_decode, _decode_key = decoder(_Labels), decoder(_Keyed)


@lru_cache(maxsize=1 << 17)
def _name(text: str) -> str:
    """People typed "ON", "on" and " on"."""
    return composed(" ".join(text.lower().split()))


class _Entities:
    """An image's entities so far. An object is one entity, however often it is mentioned."""

    def __init__(self) -> None:
        self.entities: list[Entity] = []
        self.positions: dict[object, int] = {}

    def position(self, o: _Object) -> int | None:
        """None for an object that has no name."""
        key = o.id if o.object_id is None else o.object_id
        if key in self.positions:
            return self.positions[key]
        if not (name := _name(o.name or next(iter(o.names), ""))):
            return None
        box = o.x, o.y, o.x + max(o.w, 0), o.y + max(o.h, 0)
        new = len(self.entities)
        if (position := self.positions.setdefault((name, box) if key is None else key, new)) == new:
            self.entities.append(Entity(name, box))
            for merged in o.merged_object_ids:
                self.positions.setdefault(merged, new)
        return position

    def relations(self, listed: Iterable[_Relationship]) -> Iterator[Relation]:
        for r in listed:
            s = self.position(r.subject) if r.subject else self.positions.get(r.subject_id)
            o = self.position(r.object) if r.object else self.positions.get(r.object_id)
            if s is not None and o is not None and (predicate := _name(r.predicate)):
                yield Relation(s, o, predicate)


def _objects_by_image(folder: Path, path: Path) -> dict[object, Raw]:
    """objects.json adds the objects that have no relation to relationships.json."""
    other, found = folder / "objects.json", {}
    if other.is_file() and outline(other).has(*_OBJECTS_SIGN) and outline(path).lacks("objects"):
        for raw in read_json(other, list[Raw]):
            try:
                found[_decode_key(raw).key] = raw
            except BAD_JSON as error:
                raise InputError(f"{other}: {raw_name(raw)}: {error}") from error
    return found


def _true_size(pictures: Pictures, graph: SceneGraph, masks: bool) -> SceneGraph:
    if path := pictures.find(graph.file_name):
        graph.width, graph.height = picture_size(path)
    return graph


def _load(layout: base.Layout, split: str) -> base.Split:
    path, pictures = layout.files[split], pictures_in(layout.folder)
    images = {image.key: image for image in read_images(layout.folder) or ()}
    files = {each: read_json(each, list[Raw]) for each in layout.files.values()}
    objects, skipped = _objects_by_image(layout.folder, path), 0

    def parse(raw: Raw) -> SceneGraph:
        nonlocal skipped
        labels, found = _decode(raw), _Entities()
        more = objects.get(labels.key)
        for each in labels.objects if more is None else _decode(more).objects:
            found.position(each)
        relations = list(found.relations(labels.relationships))
        skipped += len(labels.relationships) - len(relations)
        image = images.get(labels.key) or Image(labels.key)
        if not (image.url or image.stated_name()):
            image.file_name = stated_picture(raw)
        return image.graph(found.entities, relations, pictures)

    def records(file: Path) -> Iterator[SceneGraph | base.Problem]:
        nonlocal skipped
        skipped = 0
        yield from base.parse_each(
            file, files[file], parse, lambda r: raw_name(r, "image_id", "id")
        )
        if skipped:
            cause = f"{skipped:,} relations lack a name or an end, and are left out"
            yield base.Problem(str(file), None, cause, "warning")

    names = base.names_in_use(graph for file in files for graph in records(file))
    # A few of the sizes in the site's own image_data.json are wrong.
    from_site = any(image.is_from_site for image in images.values())
    finish = partial(_true_size, pictures) if from_site else None
    return base.Split(path, names, records(path), pictures, finish, inferred=True)


RELATIONSHIPS = base.Reader(
    "Visual Genome",
    _load,
    [("list", "relationships predicate x y w h")],
    ["scene_graphs.json", "relationships.json"],
    by_name=True,
)
OBJECTS = base.Reader("Visual Genome", _load, [_OBJECTS_SIGN], by_name=True, last_resort=True)
