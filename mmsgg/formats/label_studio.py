"""Label Studio, both ways: its JSON export as labels, and records as tasks to import."""

import base64
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

import msgspec
from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.formats.outline import outline
from mmsgg.formats.pictures import picture_size
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import PICTURE_SUFFIXES, Pictures
from mmsgg.graph.files import open_bytes, replacing

# Label Studio serves the files of its own machine under this address.
LOCAL_FILES = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")
_SHAPES = ("rectangle", "polygon", "ellipse")
# The names of the two tags in the labelling config that we write.
_IMAGE, _LABEL = "image", "label"


class _Value(Struct):
    """A shape in percent of the image, or the labels of a shape that has the same id."""

    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    radiusX: float = math.nan
    radiusY: float = math.nan
    rotation: float = 0
    points: list[tuple[float, float]] = []
    labels: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []


class _Result(Struct):
    """A region or a relation. Its `image_rotation` is not read: that turns only the view, and
    coordinates are always stored for the unturned image."""

    type: str
    id: str | int | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: int | None = None
    original_height: int | None = None
    item_index: int | None = None
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[str] | None = None


class _Annotation(Struct):
    result: list[_Result] | None = None
    was_cancelled: bool | None = False
    ground_truth: bool | None = False
    updated_at: str | None = None


class _Task(Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []  # Their name before version 1.0.
    predictions: list[_Annotation | int] = []


def _chosen(task: _Task, reviewed: bool) -> _Annotation | None:
    """The annotation marked as ground truth, or else the latest. `reviewed` says that the file
    has annotations, so that a prediction which nobody looked at is no label."""
    listed = task.annotations + task.completions if reviewed else task.predictions
    done = [a for a in listed[::-1] if isinstance(a, _Annotation) and not a.was_cancelled]
    return max(done, key=lambda a: (bool(a.ground_truth), a.updated_at or ""), default=None)


def _entity(shape: _Result, label: str, width: int, height: int) -> Entity:
    v, across, down = shape.value, width / 100, height / 100
    if shape.type.startswith("polygon"):
        polygon = [value for x, y in v.points for value in (x * across, y * down)]
        if len(polygon) < 6:
            raise InputError(f"the polygon {shape.id!r} has fewer than three points")
        return Entity(label, base.bounds(polygon[::2], polygon[1::2]), mask=[polygon])
    # A rectangle turns about its top left corner and an ellipse about its centre, in pixels.
    x, y, turn = v.x * across, v.y * down, math.radians(v.rotation)
    cos, sin = math.cos(turn), math.sin(turn)
    if shape.type.startswith("ellipse"):
        a, b = v.radiusX * across, v.radiusY * down
        dx, dy = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        return Entity(label, (x - dx, y - dy, x + dx, y + dy))
    if math.isnan(v.x + v.y + v.width + v.height):
        raise InputError(f"the rectangle {shape.id!r} needs x, y, width and height")
    corners = [(dx, dy) for dx in (0, v.width * across) for dy in (0, v.height * down)]
    xs = [round(x + dx * cos - dy * sin, 6) for dx, dy in corners]
    return Entity(label, base.bounds(xs, [round(y + dx * sin + dy * cos, 6) for dx, dy in corners]))


def _regions(results: list[_Result]) -> Iterator[tuple[_Result, str]]:
    """Each shape with its label. Results that share an id are parts of one region."""
    parts = defaultdict(list)
    for position, result in enumerate(results):
        parts[(position,) if result.id is None else result.id].append(result)
    for region in parts.values():
        values = [part.value for part in region]
        labels = [n for v in values for n in v.rectanglelabels + v.polygonlabels + v.ellipselabels]
        labels = labels or [name for value in values for name in value.labels]
        if shape := next((part for part in region if part.type.startswith(_SHAPES)), None):
            if len(set(labels)) != 1:
                raise InputError(f"the region {shape.id!r} has {len(labels)} labels; give it one")
            if shape.item_index:
                raise InputError("the task has several images; only tasks with one are read")
            yield shape, labels[0]
        elif region[0].type.startswith(("brush", "bitmask")):
            raise InputError(f"the region {region[0].id!r} is painted; use a box or a polygon")


def _relations(results: list[_Result], positions: dict[Any, int]) -> Iterator[Relation]:
    for r in (result for result in results if result.type == "relation"):
        a, b = (base.look_up(positions, end, "box or polygon") for end in (r.from_id, r.to_id))
        if not r.labels:
            raise InputError(f"the relation from {r.from_id!r} to {r.to_id!r} has no label")
        pairs = {"right": [(a, b)], "left": [(b, a)], "bi": [(a, b), (b, a)]}[r.direction]
        yield from (Relation(s, o, label) for s, o in pairs for label in r.labels)


@lru_cache(maxsize=1)
def _as_uploaded(pictures: Pictures) -> dict[str, str]:
    """The files by the names that an upload gives them, with no spaces or punctuation."""
    names = (name for folder in pictures.folders for name in os.listdir(folder))  # noqa: PTH208
    return {re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")): name for name in sorted(names)}


def _file_name(data: dict[str, Any], pictures: Pictures) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    likely = (t for t in texts if any(suffix in t.lower() for suffix in PICTURE_SUFFIXES))
    address = data.get(_IMAGE) or next(likely, texts[0] if len(texts) == 1 else None)
    if not isinstance(address, str):
        raise InputError(f"its data, which has {', '.join(data)}, does not name one image")
    url = urlsplit(address)
    query = {key: values[0] for key, values in parse_qs(url.query.replace("+", "%2B")).items()}
    if "fileuri" in query:  # A file in cloud storage.
        return pictures.local_name(base64.urlsafe_b64decode(query["fileuri"]).decode())
    if "d" in query:
        return pictures.local_name("/" + query["d"].lstrip("/"))
    if not re.search("(^|/)upload/", url.path):
        return pictures.local_name(address)
    name = pictures.local_name("/" + unquote(url.path).lstrip("/"))
    if pictures.find(name) or pictures.find(name := _UPLOAD_PREFIX.sub("", name)):
        return name
    return _as_uploaded(pictures).get(name, name)


def _graph(task: _Task, results: list[_Result], pictures: Pictures) -> SceneGraph:
    name, image_id = _file_name(task.data, pictures), task.data.get("image_id")
    graph = SceneGraph(file_name=name, entities=[], relations=[])
    graph.image_id = image_id if isinstance(image_id, str | int) else None
    try:
        regions = list(_regions(results))
        for shape, label in regions:
            if shape.original_width and shape.original_height:
                graph.width, graph.height = shape.original_width, shape.original_height
            elif not (graph.width and graph.height):
                graph.width, graph.height = picture_size(pictures.path(name))
            graph.entities.append(_entity(shape, label, graph.width, graph.height))
        positions = {shape.id: i for i, (shape, _) in enumerate(regions)}
        graph.relations = list(_relations(results, positions))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    return graph


def _records(path: Path, pictures: Pictures) -> Iterator[SceneGraph | base.Problem]:
    listed = outline(path).kind == "list"
    raws, decode = read_json(path, list[Raw]) if listed else [read_json(path, Raw)], decoder(_Task)
    tasks = list(base.parse_each(path, raws, decode, lambda raw: f"task {raw_name(raw, 'id')}"))
    reviewed = any(isinstance(t, _Task) and (t.annotations or t.completions) for t in tasks)
    waiting = 0
    for position, task in enumerate(tasks, 1):
        if isinstance(task, base.Problem):
            yield task
        elif chosen := _chosen(task, reviewed):
            parse = partial(_graph, results=chosen.result or [], pictures=pictures)
            yield from base.parse_each(path, [task], parse, f"task {position}".format)
        else:
            waiting += 1
    if waiting:
        cause = f"{waiting:,} tasks were skipped or are not labelled yet, and are left out"
        yield base.Problem(str(path), None, cause, "warning")


def _load(layout: base.Layout, split: str) -> base.Split:
    path, folder = layout.files[split], layout.folder
    pictures = Pictures(folder / "images", path.parent, folder, folder / "media")
    files = {each: list(_records(each, pictures)) for each in layout.files.values()}
    names = base.names_in_use(graph for records in files.values() for graph in records)
    return base.Split(path, names, files[path], pictures, inferred=True)


EXPORT = base.Reader(
    "Label Studio",
    _load,
    [
        *(("list", f"data {key}") for key in ("annotations", "predictions", "completions")),
        ("object", "data result from_name"),
    ],
    by_name=True,
)
SHORT_EXPORT = base.refusing(
    "Label Studio",
    ("list", "annotator original_width"),
    "Label Studio's JSON-MIN export, which has no relations; export the project as JSON",
)


def _rectangle(position: int, entity: Entity, width: int, height: int) -> dict[str, Any]:
    sides = zip(entity.bbox, (width, height) * 2, strict=True)
    x1, y1, x2, y2 = (min(max(100 * value / side, 0), 100) for value, side in sides)
    box = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
    return {
        **{"id": f"e{position}", "type": "rectanglelabels"},
        **{"from_name": _LABEL, "to_name": _IMAGE},
        **{"original_width": width, "original_height": height, "image_rotation": 0},
        "value": box | {"rectanglelabels": [entity.label]},
        **({} if entity.score is None else {"score": entity.score}),
    }


def task(graph: SceneGraph, url: str | None = None) -> dict[str, Any]:
    """One task to import. A record with scores is a pre-annotation, and any other an annotation.

    The image's address is `url` followed by its `file_name`. Without `url`, Label Studio reads
    the file that `file_name` names, so it must run on this machine.
    """
    if not graph.file_name:
        raise InputError(f"image {graph.key!r}: it has no file_name for Label Studio to show")
    size = (graph.width, graph.height) if graph.width and graph.height else None
    width, height = size or picture_size(graph.file_name)
    name = graph.file_name if url else Path(graph.file_name).absolute().as_posix().lstrip("/")
    # Label Studio keeps only the first arrow from one region to another.
    arrows: dict[tuple[int, int], dict[str, None]] = defaultdict(dict)
    for r in graph.relations:
        arrows[r.subject, r.object][r.predicate] = None
    result = [_rectangle(i, entity, width, height) for i, entity in enumerate(graph.entities)]
    result += [
        {"type": "relation", "from_id": f"e{s}", "to_id": f"e{o}", "direction": "right"}
        | {"labels": list(labels)}
        for (s, o), labels in arrows.items()
    ]
    data = {_IMAGE: (url or LOCAL_FILES) + quote(name), "image_id": graph.key}
    if graph.entities and all(entity.score is None for entity in graph.entities):
        return {"data": data, "annotations": [{"result": result}]}
    return {"data": data, "predictions": [{"model_version": "mmsgg", "result": result}]}


def write_tasks(path: Path, graphs: Iterable[SceneGraph], url: str | None = None) -> None:
    """Writes the JSON file to import, one task to a line. It appears whole or not at all."""
    with replacing(path) as partial_file, open_bytes(partial_file, "wb") as file:
        file.write(b"[")
        for position, graph in enumerate(graphs):
            file.write((b",\n" if position else b"\n") + msgspec.json.encode(task(graph, url)))
        file.write(b"\n]\n")


def labelling_config(vocabulary: Vocabulary) -> str:
    """The XML for a project's labelling interface, which the tasks of `task` need."""
    view, add = ElementTree.Element("View"), ElementTree.SubElement
    add(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true", zoomControl="true")
    labels = add(view, "RectangleLabels", name=_LABEL, toName=_IMAGE, canRotate="false")
    for name in vocabulary.entities:
        add(labels, "Label", value=name)
    relations = add(view, "Relations", choice="multiple")
    for name in vocabulary.predicates:
        add(relations, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
