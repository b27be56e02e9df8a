"""Visual Genome's VG150 split (Xu et al., 2017), read as Scene-Graph-Benchmark reads it."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.json_files import check_size, read_json
from mmsgg.formats.pictures import picture_size
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.limits import MAX_COORDINATE

NAME = "VG150"
_ARRAYS = ("VG-SGG.h5", "VG-SGG-with-attri.h5")
_DICTS = ("VG-SGG-dicts.json", "VG-SGG-dicts-with-attri.json")
_ORIGIN = "Scene-Graph-Benchmark.pytorch"
MARKERS = _ARRAYS + _DICTS
FILTERS = base.RELATED_ONLY
TRAINING_FILTERS = {"drop_empty_boxes": True, **FILTERS}

CORRUPT_IDS = frozenset({1592, 1722, 4616, 4617})
VAL_IMAGES = 5000
# What those 5,000 are of the full file; an excerpt too small for them gives this share.
_VAL_SHARE = 0.08
_RANGES = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_SAME_LENGTH = (("split", *_RANGES), ("labels", "boxes_1024"), ("predicates", "relationships"))
_COLUMNS = dict.fromkeys(chain(*_SAME_LENGTH), 1) | {"boxes_1024": 4, "relationships": 2}


_Side = Annotated[int, Meta(ge=0, lt=MAX_COORDINATE)]


class _Dicts(Struct):
    idx_to_label: dict[int, str]
    idx_to_predicate: dict[int, str]


class _Image(Struct, gc=False):
    image_id: int
    width: _Side
    height: _Side


def split_files(folder: Path) -> dict[str, Path]:
    return dict.fromkeys(base.SPLITS, base.require(folder, *_ARRAYS, origin=_ORIGIN))


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    import h5py  # A tenth of a second that no other format needs.

    try:
        with h5py.File(path) as file:
            # HDF5 compresses, and stores nothing for the parts of an array never written.
            check_size(path, sum(file[name].nbytes for name in _COLUMNS))
            return {name: _table(name, file[name][:]) for name in _COLUMNS}
    except InputError:
        raise
    except Exception as error:  # h5py maps HDF5's errors onto most built-in ones.
        raise InputError(f"{path}: not a VG150 HDF5 file ({error})") from error


def _table(name: str, values: np.ndarray) -> np.ndarray:
    """int [N] or [N, columns]."""
    columns = _COLUMNS[name]
    if values.dtype.kind not in "iu" or values.size != len(values) * columns:
        raise ValueError(f"{name} must have {columns} whole numbers in each row")
    return values.reshape((-1, columns) if columns > 1 else -1).astype(np.int32, copy=False)


def _check_ranges(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """A slice would silently stop at an array's end, or count from it."""
    for names in _SAME_LENGTH:
        if len({len(arrays[name]) for name in names}) > 1:
            raise InputError(f"{path}: {', '.join(names)} differ in length")
    for kind, name in ("box", "labels"), ("rel", "predicates"):
        first, last = arrays[f"img_to_first_{kind}"], arrays[f"img_to_last_{kind}"]
        if ((first >= 0) & ((last < first - 1) | (last >= len(arrays[name])))).any():
            raise InputError(f"{path}: img_to_last_{kind} points outside {name}")


def _rows(arrays: dict[str, np.ndarray], split: str) -> np.ndarray:
    """The positions of a split's images. Those with no box or no relation belong to none."""
    labelled = (arrays["img_to_first_box"] >= 0) & (arrays["img_to_first_rel"] >= 0)
    rows = np.flatnonzero(labelled & (arrays["split"] == (2 if split == "test" else 0)))
    held = VAL_IMAGES if len(rows) > VAL_IMAGES else max(1, round(len(rows) * _VAL_SHARE))
    return {"train": rows[held:], "val": rows[:held], "test": rows}[split]


def _corners(boxes: np.ndarray) -> np.ndarray:
    """[N, 4] centres and sizes as corners, truncated toward zero as in the reference loader."""
    first = np.trunc(boxes[:, :2] - boxes[:, 2:] / 2).astype(np.int32)
    return np.hstack([first, first + boxes[:, 2:]])


def _clip(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), (width - 1, height - 1) * 2)


def _to_pixels(pictures: Pictures, graph: SceneGraph, masks: bool) -> SceneGraph:
    """Scales boxes from a longer side of 1024. A few sizes in image_data.json are wrong, so
    the picture's own size counts wherever the picture is there."""
    assert graph.width is not None and graph.height is not None
    if path := pictures.find(graph.file_name):
        graph.width, graph.height = picture_size(path)
    boxes = np.reshape([entity.bbox for entity in graph.entities], (-1, 4))
    boxes = _clip(boxes * max(graph.width, graph.height) / 1024, graph.width, graph.height)
    for entity, box in zip(graph.entities, boxes.tolist(), strict=True):
        entity.bbox = tuple(box)
    return graph


def _flatten_outside(boxes: np.ndarray, arrays: dict[str, np.ndarray], images: list) -> None:
    """Gives no area to the boxes that clipping will leave with none, so that filters see them."""
    first, last = arrays["img_to_first_box"], arrays["img_to_last_box"]
    rows = np.flatnonzero(first >= 0)
    rows = rows[first[rows].argsort()]
    sizes = np.array([(image.width, image.height) for image in images]).reshape(-1, 2)
    edges = (sizes - 1) * 1024 / sizes.max(1, keepdims=True).clip(1)
    edges = np.repeat(edges[rows], (last - first + 1)[rows], axis=0)
    outside = (boxes[:, :2] >= edges) | (boxes[:, 2:] <= 0)
    boxes[:, 2:][outside] = boxes[:, :2][outside]


def load(folder: Path, split: str) -> base.Split:
    path = split_files(folder)[split]
    dicts = read_json(base.require(folder, *_DICTS, origin=_ORIGIN), _Dicts)
    listing = base.require(folder, "image_data.json", origin="Visual Genome")
    listed = read_json(listing, list[_Image])
    images = [image for image in listed if image.image_id not in CORRUPT_IDS]
    arrays = _read_arrays(path)
    _check_ranges(path, arrays)
    if len(images) != len(arrays["split"]):
        raise InputError(
            f"{path}: it has {len(arrays['split']):,} images, but image_data.json lists "
            f"{len(images):,} besides the corrupt ones; the two are matched by position"
        )
    boxes = _corners(arrays.pop("boxes_1024"))
    ranges = np.column_stack([arrays[name] for name in _RANGES])
    if (ranges[:, 1] - ranges[:, 0] + 1)[ranges[:, 0] >= 0].sum() != len(boxes):
        raise InputError(f"{path}: the images' ranges do not cover its {len(boxes):,} boxes")
    _flatten_outside(boxes, arrays, images)
    labels = arrays["labels"]
    triplets = np.column_stack([arrays["relationships"], arrays["predicates"]])
    classes, predicates = dicts.idx_to_label, dicts.idx_to_predicate

    def parse(row: int) -> SceneGraph:
        image, (first, last, first_relation, last_relation) = images[row], ranges[row].tolist()
        try:
            names = [classes[label] for label in labels[first : last + 1].tolist()]
            relations = [
                Relation(s - first, o - first, predicates[p])
                for s, o, p in triplets[first_relation : last_relation + 1].tolist()
            ]
        except KeyError as error:
            raise InputError(f"id {error} is not in the dictionaries file") from error
        return SceneGraph(
            image_id=image.image_id,
            file_name=f"{image.image_id}.jpg",
            width=image.width,
            height=image.height,
            entities=list(map(Entity, names, boxes[first : last + 1].tolist())),
            relations=relations,
        )

    vocabulary = Vocabulary(*(tuple(ids[i] for i in sorted(ids)) for ids in (classes, predicates)))
    places = ("VG_100K", "VG_100K_2", "images", "images/VG_100K", "images/VG_100K_2")
    pictures = Pictures(*(folder / place for place in places))
    rows = _rows(arrays, split).tolist()
    records = base.parse_each(path, rows, parse, lambda row: images[row].image_id)
    return base.Split(path, vocabulary, records, pictures, partial(_to_pixels, pictures))
