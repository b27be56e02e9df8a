"""The HDF5 layout of Visual Genome's VG150 split (Xu et al., 2017), which users' own data often
has too. The published files are read as Scene-Graph-Benchmark reads them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from msgspec import Struct

from mmsgg.errors import InputError
from mmsgg.formats import base, visual_genome
from mmsgg.formats.json_files import check_size, read_json
from mmsgg.formats.outline import outline
from mmsgg.formats.pictures import picture_size
from mmsgg.formats.visual_genome import Image
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures

_ARRAYS = ("VG-SGG.h5", "VG-SGG-with-attri.h5")
_DICTS = ("VG-SGG-dicts.json", "VG-SGG-dicts-with-attri.json")
_DICTS_SIGNS = [("object", "idx_to_label"), ("object", "label_to_idx")]
_ORIGIN = "Scene-Graph-Benchmark.pytorch"

CORRUPT_IDS = frozenset({1592, 1722, 4616, 4617})
PUBLISHED_IMAGES = 108_073
VAL_IMAGES = 5000
# What those 5,000 are of the published file. A smaller file holds out this share.
_VAL_SHARE = 0.08
_SIDE = 1024
_RANGES = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_SAME_LENGTH = (("split", *_RANGES), ("labels", "boxes_1024"), ("predicates", "relationships"))
_COLUMNS = dict.fromkeys(chain(*_SAME_LENGTH), 1) | {"boxes_1024": 4, "relationships": 2}


class _Dicts(Struct):
    idx_to_label: dict[int, str] = {}
    idx_to_predicate: dict[int, str] = {}
    label_to_idx: dict[str, int] = {}
    predicate_to_idx: dict[str, int] = {}


def _read_names(folder: Path, arrays: Path) -> Iterator[dict[int, str]]:
    """The classes and then the predicates by id, from either direction of the dictionaries."""
    path = arrays.with_name(f"{arrays.stem}-dicts.json")
    if not path.exists():
        path = base.require(folder, *_DICTS, signs=_DICTS_SIGNS, origin=_ORIGIN)
    dicts = read_json(path, _Dicts)
    for kind in "label", "predicate":
        names = dict(getattr(dicts, f"idx_to_{kind}"))
        for name, index in () if names else getattr(dicts, f"{kind}_to_idx").items():
            if names.setdefault(index, name) != name:
                raise InputError(f"{path}: {names[index]!r} and {name!r} both have the id {index}")
        if not names:
            raise InputError(f"{path}: it has neither idx_to_{kind} nor {kind}_to_idx")
        yield dict(sorted(names.items()))


def _split_files(layout: base.Layout) -> dict[str, Path]:
    path, *others = layout.files.values()
    if others:
        raise InputError(f"{layout.folder}: it has {path.name} and {others[0].name}; name one")
    if outline(path).kind != "hdf5":
        path = base.require(layout.folder, *_ARRAYS, signs=[("hdf5", "")], origin=_ORIGIN)
    arrays = _read_arrays(path, _SAME_LENGTH[0])
    return {split: path for split in base.SPLITS if len(_rows(arrays, split))}


def _read_arrays(path: Path, names: Iterable[str]) -> dict[str, np.ndarray]:
    import h5py  # A tenth of a second that no other format needs.

    try:
        with h5py.File(path) as file:
            if missing := [name for name in _COLUMNS if name not in file]:
                raise ValueError(f"it has {', '.join(list(file)[:20])}, but no {missing[0]}")
            # HDF5 compresses, and stores nothing for the parts of an array never written.
            check_size(path, sum(file[name].nbytes for name in _COLUMNS))
            for group in _SAME_LENGTH:
                if len({len(file[name]) for name in group}) > 1:
                    raise InputError(f"{path}: {', '.join(group)} differ in length")
            return {name: _table(name, file[name][:]) for name in names}
    except InputError:
        raise
    except Exception as error:  # h5py maps HDF5's errors onto most built-in ones.
        raise InputError(f"{path}: not a VG150 HDF5 file ({error})") from error


def _table(name: str, values: np.ndarray) -> np.ndarray:
    """The array as [N] or [N, columns], of integers unless it is boxes stored as floats."""
    columns = _COLUMNS[name]
    if values.dtype.kind not in "iuf" or values.size != len(values) * columns:
        raise ValueError(f"{name} must have {columns} numbers in each row")
    values = values.reshape((-1, columns) if columns > 1 else -1)
    if values.dtype.kind == "f":
        if name == "boxes_1024":
            return values.astype(float)
        if not (np.abs(values) < 2**31).all() or (values % 1).any():
            raise ValueError(f"{name} must have whole numbers")
    return values.astype(np.int32, copy=False)


def _check_ranges(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """A slice would silently stop at an array's end, or count from it."""
    for kind, name in ("box", "labels"), ("rel", "predicates"):
        first, last = arrays[f"img_to_first_{kind}"], arrays[f"img_to_last_{kind}"]
        if ((first >= 0) & ((last < first - 1) | (last >= len(arrays[name])))).any():
            raise InputError(f"{path}: img_to_last_{kind} points outside {name}")


def _rows(arrays: dict[str, np.ndarray], split: str) -> np.ndarray:
    """The positions of a split's images. Those with no box belong to none."""
    stated, related = arrays["split"], arrays["img_to_first_rel"] >= 0
    labelled = arrays["img_to_first_box"] >= 0
    if len(stated) == PUBLISHED_IMAGES:
        labelled &= related
    if split == "test" or (stated == 1).any():
        return np.flatnonzero(labelled & (stated == base.SPLITS.index(split)))
    rows = np.flatnonzero(labelled & (stated == 0))
    scorable = rows[related[rows]]
    held = scorable[: min(VAL_IMAGES, max(1, round(len(scorable) * _VAL_SHARE)), len(rows) - 1)]
    return held if split == "val" else np.delete(rows, np.searchsorted(rows, held))


def _corners(boxes: np.ndarray) -> np.ndarray:
    """[N, 4] centres and sizes as corners. Integers truncate toward zero, as in the reference."""
    first = (boxes[:, :2] - boxes[:, 2:] / 2).astype(boxes.dtype)
    return np.hstack([first, first + boxes[:, 2:]])


def _clip(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), (width - 1, height - 1) * 2)


def _to_pixels(pictures: Pictures, is_genome: bool, graph: SceneGraph, masks: bool) -> SceneGraph:
    """Scales boxes from a longer side of 1024. A few sizes in image_data.json are wrong, so
    the image's own size counts wherever the image is there."""
    if path := pictures.find(graph.file_name):
        width, height = picture_size(path)
        # Own boxes on a photograph that EXIF turns would all be wrong. The checks refuse them.
        if is_genome or (graph.width, graph.height) != (height, width):
            graph.width, graph.height = width, height
    if not (graph.width and graph.height):
        return graph
    boxes = np.reshape([entity.bbox for entity in graph.entities], (-1, 4))
    boxes = _clip(boxes * max(graph.width, graph.height) / _SIDE, graph.width, graph.height)
    for entity, box in zip(graph.entities, boxes.tolist(), strict=True):
        entity.bbox = tuple(box)
    return graph


def _flatten_outside(boxes: np.ndarray, spans: np.ndarray, images: list[Image]) -> None:
    """Gives no area to the boxes that clipping will leave with none, so that filters see them.

    `spans` [N, 2] is each image's first and last box.
    """
    sizes = np.array([(image.width or 0, image.height or 0) for image in images]).reshape(-1, 2)
    edges = np.where(sizes > 0, (sizes - 1) * _SIDE / sizes.max(1, keepdims=True).clip(1), np.inf)
    rows = np.flatnonzero(spans[:, 0] >= 0)
    rows = rows[spans[rows, 0].argsort()]
    edges = np.repeat(edges[rows], spans[rows, 1] - spans[rows, 0] + 1, axis=0)
    boxes = boxes[: len(edges)]
    outside = (boxes[:, :2] >= edges) | (boxes[:, 2:] <= 0)
    boxes[:, 2:][outside] = boxes[:, :2][outside]


def _images(folder: Path, path: Path, count: int, pictures: Pictures) -> list[Image]:
    """What image_data.json says of each row. Labels that have no images need no such file."""
    has_pictures = len(pictures.folders) > 1 or base.find(folder, "*.jpg", "*.png")
    listed = visual_genome.read_images(folder, required=bool(has_pictures))
    if listed is None:
        return [Image(row) for row in range(count)]
    images = listed if len(listed) == count else [i for i in listed if i.key not in CORRUPT_IDS]
    if len(images) != count:
        raise InputError(
            f"{path}: it has {count:,} images, but image_data.json lists {len(listed):,}; "
            "the two are matched by position"
        )
    return images


def _strays(path: Path, spans: np.ndarray, boxes: int) -> list[base.Problem]:
    """Boxes after the last image's are what cutting a file short leaves, and do no harm."""
    spans = spans[spans[:, 0] >= 0]
    used = int(spans[:, 1].max(initial=-1)) + 1
    if (spans[:, 1] - spans[:, 0] + 1).sum() != used:
        raise InputError(f"{path}: the images' ranges do not cover its {boxes:,} boxes")
    cause = f"the last {boxes - used:,} of its {boxes:,} boxes belong to no image"
    return [base.Problem(str(path), None, cause, "warning")] * (used < boxes)


def _load(layout: base.Layout, split: str) -> base.Split:
    path, pictures = layout.files[split], visual_genome.pictures_in(layout.folder)
    classes, predicates = _read_names(layout.folder, path)
    arrays = _read_arrays(path, _COLUMNS)
    _check_ranges(path, arrays)
    images = _images(layout.folder, path, len(arrays["split"]), pictures)
    boxes, labels = _corners(arrays.pop("boxes_1024")), arrays["labels"]
    ranges = np.column_stack([arrays[name] for name in _RANGES])
    strays = _strays(path, ranges[:, :2], len(boxes))
    _flatten_outside(boxes, ranges[:, :2], images)
    triplets = np.column_stack([arrays["relationships"], arrays["predicates"]])

    def parse(row: int) -> SceneGraph:
        image, (first, last, first_relation, last_relation) = images[row], ranges[row].tolist()
        edges = triplets[first_relation : last_relation + 1].tolist() if first_relation >= 0 else []
        try:
            names = [classes[label] for label in labels[first : last + 1].tolist()]
            relations = [Relation(s - first, o - first, predicates[p]) for s, o, p in edges]
        except KeyError as error:
            raise InputError(f"id {error} is not in the dictionaries file") from error
        entities = list(map(Entity, names, boxes[first : last + 1].tolist()))
        return image.graph(entities, relations, pictures)

    vocabulary = Vocabulary(tuple(classes.values()), tuple(predicates.values()))
    rows = _rows(arrays, split).tolist()
    records = chain(base.parse_each(path, rows, parse, lambda row: images[row].key), strays)
    is_genome = len(images) == PUBLISHED_IMAGES or any(image.is_from_site for image in images)
    return base.Split(path, vocabulary, records, pictures, partial(_to_pixels, pictures, is_genome))


VG150 = base.Reader(
    "VG150",
    _load,
    [("hdf5", "")],
    _ARRAYS + _DICTS,
    _split_files,
    base.RELATED_ONLY,
    {"drop_empty_boxes": True},
    base.sized((150, 50)),
)
