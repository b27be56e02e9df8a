"""The Panoptic Scene Graph data set (Yang et al., 2022), on COCO's panoptic PNGs."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Box, Entity, Rle, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.masks import encode

# Detectron2's BoxMode.
_CORNERS, _CORNER_AND_SIZE = 0, 1
# If none of the first so many images has its PNG, the data set has boxes alone.
_PNGS_SOUGHT = 100


class _Segment(Struct, gc=False):
    id: int
    category_id: int
    iscrowd: bool | float = False


class _Box(Struct, gc=False):
    bbox: Box
    category_id: int | None = None
    bbox_mode: int = _CORNERS

    def corners(self) -> Box:
        x, y, a, b = self.bbox
        if self.bbox_mode not in (_CORNERS, _CORNER_AND_SIZE):
            raise InputError(f"bbox_mode is {self.bbox_mode}; it must be 0 (corners) or 1 (sizes)")
        return self.bbox if self.bbox_mode == _CORNERS else (x, y, x + a, y + b)


class _Image(Struct, gc=False):
    image_id: str | int
    file_name: str
    width: int
    height: int
    annotations: list[_Box]
    relations: list[tuple[int, int, int]]
    pan_seg_file_name: str | None = None
    segments_info: list[_Segment] | None = None


class _Id(Struct, gc=False):
    image_id: str | int
    pan_seg_file_name: Any = None


class _Index(Struct):
    data: list[_Id]
    test_image_ids: list[str | int] = []

    def split_of_each(self, named: str) -> list[str]:
        """A file that lists no test image is all of the split that its name says."""
        test = set(map(str, self.test_image_ids))
        rest = "train" if test or named == base.WHOLE else named
        return ["test" if str(image.image_id) in test else rest for image in self.data]


class _File(Struct):
    thing_classes: tuple[str, ...]
    predicate_classes: tuple[str, ...]
    data: list[Raw]
    stuff_classes: tuple[str, ...] = ()


def _split_files(layout: base.Layout) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for named, path in layout.files.items():
        files = dict.fromkeys(read_json(path, _Index).split_of_each(named), path) | files
    return files


def _segment(entity: Entity) -> list[str]:
    """Until it is loaded, a mask's counts are "<segment id> <PNG>"."""
    assert isinstance(entity.mask, Rle) and isinstance(entity.mask.counts, str)
    return entity.mask.counts.split(" ", 1)


def _png(pngs: Pictures, graph: SceneGraph) -> Path | None:
    masked = graph.entities and graph.entities[0].mask
    return pngs.path(_segment(graph.entities[0])[1]) if masked else None


def _drop_masks(graph: SceneGraph, masks: bool) -> SceneGraph:
    for entity in graph.entities:
        entity.mask = None
    return graph


def _load_masks(pngs: Pictures, graph: SceneGraph, masks: bool) -> SceneGraph:
    if not (masks and (png := _png(pngs, graph))):
        return graph
    # Column by column, the order of an RLE, so that no mask needs transposing.
    ids = np.asfortranarray(read_picture(png) @ np.array([1, 256, 65536], np.int32))
    if ids.shape != (graph.height, graph.width):
        raise InputError(f"{png} is {ids.shape[1]}x{ids.shape[0]}, unlike its picture")
    for entity in graph.entities:
        segment = int(_segment(entity)[0])
        pixels = ids == segment
        if not pixels.any():
            raise InputError(f"{png} has no segment with id {segment}")
        entity.mask = encode(pixels)
    return graph


def _entities(image: _Image, classes: tuple[str, ...]) -> Iterator[Entity]:
    segments: Sequence[_Segment | None] = image.segments_info or [None] * len(image.annotations)
    if len(segments) != len(image.annotations):
        raise InputError("segments_info and annotations differ in length")
    png = (image.pan_seg_file_name or "").replace("\\", "/")
    for segment, box in zip(segments, image.annotations, strict=True):
        category = segment.category_id if segment else box.category_id
        if category is None:
            raise InputError("an annotation has no category_id, and there is no segments_info")
        yield Entity(
            base.name_at(classes, category, "class"),
            box.corners(),
            mask=Rle((image.height, image.width), f"{segment.id} {png}")
            if segment and png
            else None,
            crowd=bool(segment and segment.iscrowd),
        )


def _load(layout: base.Layout, split: str) -> base.Split:
    path = layout.files[split]
    index, file = read_json(path, _Index), read_json(path, _File)
    classes, decode = file.thing_classes + file.stuff_classes, decoder(_Image)

    def parse(raw: Raw) -> SceneGraph:
        image = decode(raw)
        return SceneGraph(
            image_id=image.image_id,
            file_name=image.file_name,
            width=image.width,
            height=image.height,
            entities=list(_entities(image, classes)),
            relations=base.named_relations(image.relations, file.predicate_classes),
        )

    rows = [row for row, its in enumerate(index.split_of_each(split)) if its == split]
    images = [file.data[row] for row in rows]
    records = base.parse_each(path, images, parse, lambda raw: raw_name(raw, "image_id"))
    folder = layout.folder
    roots = (folder / "coco", folder, folder / "images", folder.absolute().parent / "coco")
    pngs = Pictures(*roots, *(root / "annotations" for root in roots))
    sought = (str(index.data[row].pan_seg_file_name) for row in rows[:_PNGS_SOUGHT])
    has_pngs = any(pngs.find(name.replace("\\", "/")) for name in sought)
    finish = partial(_load_masks, pngs) if has_pngs else _drop_masks
    vocabulary = Vocabulary(classes, file.predicate_classes, file.stuff_classes)
    return base.Split(
        path, vocabulary, records, Pictures(*roots), finish, mask_file=partial(_png, pngs)
    )


PSG = base.Reader(
    "PSG",
    _load,
    [("object", "data thing_classes predicate_classes")],
    ("psg.json", "psg/psg.json"),
    _split_files,
    base.RELATED_ONLY,
    is_published=base.sized((133, 56)),
)
SGBENCH_RESULTS = base.refusing(
    "sgbench",
    ("object", "images triplets"),
    "sgbench's predictions, and not labels; score them with `mmsgg evaluate GT FILE`",
)
