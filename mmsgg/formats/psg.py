"""The Panoptic Scene Graph data set (Yang et al., 2022), on COCO's panoptic PNGs."""

from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Box, Entity, Rle, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.masks import encode

NAME = "PSG"
MARKERS = ("psg.json", "psg/psg.json")
FILTERS = base.RELATED_ONLY


class _Segment(Struct, gc=False):
    id: int
    category_id: int
    iscrowd: bool | float = False


class _Box(Struct, gc=False):
    bbox: Box


class _Image(Struct, gc=False):
    image_id: str | int
    file_name: str
    pan_seg_file_name: str
    width: int
    height: int
    segments_info: list[_Segment]
    annotations: list[_Box]
    relations: list[tuple[int, int, int]]


class _Id(Struct, gc=False):
    image_id: str | int


class _Index(Struct):
    test_image_ids: list[str | int]
    data: list[_Id]


class _File(Struct):
    thing_classes: tuple[str, ...]
    stuff_classes: tuple[str, ...]
    predicate_classes: tuple[str, ...]
    data: list[Raw]


def _split_of_each(path: Path) -> list[str]:
    index = read_json(path, _Index)
    test = set(map(str, index.test_image_ids))
    return ["test" if str(image.image_id) in test else "train" for image in index.data]


def split_files(folder: Path) -> dict[str, Path]:
    path = base.require(folder, *MARKERS)
    present = set(_split_of_each(path))
    return {split: path for split in base.SPLITS if split in present}


def _segment(entity: Entity) -> list[str]:
    """Until it is loaded, a mask's counts are "<segment id> <PNG>"."""
    assert isinstance(entity.mask, Rle) and isinstance(entity.mask.counts, str)
    return entity.mask.counts.split(" ", 1)


def _png(pngs: Pictures, graph: SceneGraph) -> Path | None:
    return pngs.path(_segment(graph.entities[0])[1]) if graph.entities else None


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


def load(folder: Path, split: str) -> base.Split:
    path = base.require(folder, *MARKERS)
    splits = _split_of_each(path)
    file = read_json(path, _File)
    classes = file.thing_classes + file.stuff_classes
    decode = decoder(_Image)

    def parse(raw: Raw) -> SceneGraph:
        image = decode(raw)
        if len(image.segments_info) != len(image.annotations):
            raise InputError("segments_info and annotations differ in length")
        png = image.pan_seg_file_name.replace("\\", "/")
        entities = [
            Entity(
                base.name_at(classes, segment.category_id, "class"),
                box.bbox,
                mask=Rle((image.height, image.width), f"{segment.id} {png}"),
                crowd=bool(segment.iscrowd),
            )
            for segment, box in zip(image.segments_info, image.annotations, strict=True)
        ]
        return SceneGraph(
            image_id=image.image_id,
            file_name=image.file_name,
            width=image.width,
            height=image.height,
            entities=entities,
            relations=base.named_relations(image.relations, file.predicate_classes),
        )

    images = [raw for raw, its in zip(file.data, splits, strict=True) if its == split]
    records = base.parse_each(path, images, parse, lambda raw: raw_name(raw, "image_id"))
    roots = (folder / "coco", folder, folder.parent / "coco")
    pngs = Pictures(*roots, *(root / "annotations" for root in roots))
    vocabulary = Vocabulary(classes, file.predicate_classes, file.stuff_classes)
    finish, png = partial(_load_masks, pngs), partial(_png, pngs)
    return base.Split(path, vocabulary, records, Pictures(*roots), finish, mask_file=png)
