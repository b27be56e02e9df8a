"""Other toolboxes' prediction files as records: sgbench's and Scene-Graph-Benchmark's."""

import io
import mmap
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct
from PIL import Image, ImageSequence

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.evaluation.protocols import KS
from mmsgg.graph import Annotations, Box, Entity, Relation, SceneGraph
from mmsgg.graph.files import BAD_JSON, json_fault, open_bytes
from mmsgg.graph.limits import MAX_ENTITIES, MAX_FILE_BYTES, MAX_PIXELS, MAX_PREDICTED_RELATIONS

T = TypeVar("T")
# Each record with its number, from 1.
Numbered = Iterator[tuple[int, SceneGraph]]
# The position of the true image that has this id or file name.
Finder = Callable[[str], int | None]

_SGBENCH = re.compile(
    rb'PK\x03\x04|\s*\{(?=.*"images"\s*:\s*\[).*"(triplets|bboxes|category)"\s*:', re.S
)
_BENCHMARK = re.compile(rb'\s*\{\s*"\d+"\s*:\s*\{\s*"(bbox|rel_)')
_BOM = b"\xef\xbb\xbf"
# Scene-Graph-Benchmark writes boxes in the pixels of an image that it has resized to these sides.
SHORT_SIDE, LONG_SIDE = 600, 1000


def foreign_reader(path: Path) -> Callable[[Path, Annotations, Finder], Numbered] | None:
    """The reader of another toolbox's file, recognised by how it begins."""
    # A pipe can be read only once, and the reader of JSON Lines explains a damaged file.
    with suppress(OSError, EOFError, zlib.error):
        if path.is_file():
            with open_bytes(path) as file:
                head = file.read(1 << 16).removeprefix(_BOM)
            if _SGBENCH.match(head):
                return read_sgbench
            if _BENCHMARK.match(head):
                return read_benchmark
    return None


class _Annotation(Struct):
    category: int
    bbox: list[float]


class _SgbenchImage(Struct):
    """sgbench's manual has `categories` and `bboxes`, and its code has `annotation`."""

    id: str | int
    triplets: list[tuple[int, int, int]]
    categories: list[int] = []
    bboxes: list[Box] = []
    annotation: list[_Annotation] = []
    seg_filename: str | None = None


class _SgbenchFile(Struct):
    images: list[Raw]
    version: int = 1


def read_sgbench(path: Path, truths: Annotations, find: Finder) -> Numbered:
    """A JSON file with boxes, or a ZIP file with masks. Numbers index the true class lists."""
    with ExitStack() as stack, _located(path):
        archive = stack.enter_context(zipfile.ZipFile(path)) if zipfile.is_zipfile(path) else None
        file = _decode(_member(archive, "triplets.json") if archive else _load(path), _SgbenchFile)
        if file.version != 1:
            raise InputError(f"it has sgbench's version {file.version}, and mmsgg reads version 1")
        for number, raw in enumerate(file.images, 1):
            with _located(f"record {number}"):
                graph = _sgbench_graph(_decode(raw, _SgbenchImage), archive, truths)
            yield number, graph


def _sgbench_graph(
    image: _SgbenchImage, archive: zipfile.ZipFile | None, truths: Annotations
) -> SceneGraph:
    numbers = image.categories or [each.category for each in image.annotation]
    labels = _names(numbers, truths.listed.entities, "class")
    shapes: list[tuple] = [(box,) for box in image.bboxes]
    if archive and image.seg_filename and labels:
        shapes = list(_layers(_member(archive, image.seg_filename)))
    shapes = shapes or [(msgspec.convert(each.bbox[:4], Box),) for each in image.annotation]
    if len(shapes) != len(labels):
        raise InputError(f"it has {len(labels)} categories but {len(shapes)} boxes or masks")
    triplets = list(dict.fromkeys(image.triplets))
    predicates = _names([p for *_, p in triplets], truths.listed.predicates, "predicate")
    # The file has ranks and no scores.
    relations = [Relation(s, o, predicates[i], 1 / (i + 1)) for i, (s, o, _) in enumerate(triplets)]
    entities = [Entity(label, *shape) for label, shape in zip(labels, shapes, strict=True)]
    _names([end for triplet in triplets for end in triplet[:2]], labels, "box")
    return _graph(image.id, entities, relations, placeholders=set())


def _layers(tiff: bytes) -> Iterator[tuple]:
    """Each mask's box, score and RLE. The score only keeps the file's order."""
    with Image.open(io.BytesIO(tiff), formats=["TIFF"]) as image:
        # tifffile stores a stack of three or four as the colours of one page.
        bands = (band for page in ImageSequence.Iterator(image) for band in _bands(page))
        for count, band in enumerate(bands, 1):
            if count > MAX_ENTITIES:
                raise InputError(f"it has more than the limit of {MAX_ENTITIES:,} masks")
            yield band.getbbox() or (0, 0, 0, 0), 1 / count, masks.encode(np.asarray(band) > 0)


def _bands(page: Image.Image) -> Sequence[Image.Image]:
    if page.width * page.height > MAX_PIXELS:
        raise InputError(f"a mask has more than the limit of {MAX_PIXELS:,} pixels")
    return page.split()


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise InputError(f"the archive has no {name}")
    if archive.getinfo(name).file_size > MAX_FILE_BYTES:
        raise InputError(f"{name} holds more than the limit of {MAX_FILE_BYTES:,} bytes")
    return archive.read(name)


class _BenchmarkInfo(Struct):
    idx_to_files: list[str]
    ind_to_classes: list[str]
    ind_to_predicates: list[str]


class _BenchmarkImage(Struct):
    bbox: list[Box]
    bbox_labels: list[int]
    bbox_scores: list[float]
    rel_pairs: list[tuple[int, int]]
    rel_labels: list[int]
    rel_scores: list[float]
    rel_all_scores: list[list[float]] = []


def read_benchmark(path: Path, truths: Annotations, find: Finder) -> Numbered:
    """custom_prediction.json, with the names from custom_data_info.json beside it."""
    if not (info_path := path.with_name("custom_data_info.json")).is_file():
        raise InputError(f"{path}: its image and class names are in {info_path}, which is missing")
    with _located(info_path):
        info = _decode(_load(info_path), _BenchmarkInfo)
    with _located(path):
        for number, (key, raw) in enumerate(_decode(_load(path), dict[int, Raw]).items(), 1):
            with _located(f"record {number}"):
                (name,) = _names([key], info.idx_to_files, "image")
                graph = _benchmark_graph(name, _decode(raw, _BenchmarkImage), info)
                if (index := _find_path(name, find)) is not None:
                    graph.image_id = truths.key(index)
                    _to_original_pixels(graph, truths.graph(index, masks=False))
            yield number, graph


def _benchmark_graph(name: str, image: _BenchmarkImage, info: _BenchmarkInfo) -> SceneGraph:
    labels = _names(image.bbox_labels, info.ind_to_classes, "class")
    if not len(labels) == len(image.bbox) == len(image.bbox_scores):
        raise InputError("bbox, bbox_labels and bbox_scores differ in length")
    entities = list(map(Entity, labels, image.bbox, image.bbox_scores))
    pairs = image.rel_pairs
    _names([end for pair in pairs for end in pair], labels, "box")
    # The file's scores are the predicate's alone. Its own evaluator ranks by this product.
    weights = np.array([image.bbox_scores[s] * image.bbox_scores[o] for s, o in pairs])
    rows, numbers, scores = _benchmark_triplets(image, weights)
    predicates = _names(numbers, info.ind_to_predicates, "predicate")
    triplets = zip(rows, predicates, scores.tolist(), strict=True)
    relations = [Relation(*pairs[row], predicate, score) for row, predicate, score in triplets]
    return _graph(name, entities, relations, set(info.ind_to_classes[:1]))


def _benchmark_triplets(
    image: _BenchmarkImage, weights: np.ndarray
) -> tuple[Sequence[int], list[int], np.ndarray]:
    """The pair, predicate and score of every triplet that a protocol can count."""
    lengths = {len(image.rel_labels), len(image.rel_scores), len(image.rel_all_scores or weights)}
    if lengths != {len(weights)} or len(set(map(len, image.rel_all_scores))) > 1:
        raise InputError("rel_pairs and its lists of labels and scores differ in length")
    if not image.rel_all_scores:
        return range(len(weights)), image.rel_labels, weights * image.rel_scores
    scores = weights[:, None] * np.array(image.rel_all_scores)[:, 1:]  # Without the background.
    kept = np.zeros(scores.shape, bool)
    np.put_along_axis(kept, (-scores).argsort(axis=1, kind="stable")[:, :2], True, axis=1)
    kept.flat[(-scores).argsort(axis=None, kind="stable")[: KS[-1]]] = True
    rows, columns = kept.nonzero()
    return rows.tolist(), (columns + 1).tolist(), scores[kept]


def _find_path(name: str, find: Finder) -> int | None:
    """The true image that the end of a path from another machine names, or else its stem."""
    parts = re.split(r"[/\\]", name)
    names = [*("/".join(parts[i:]) for i in range(len(parts))), parts[-1].rpartition(".")[0]]
    return next((index for index in map(find, names) if index is not None), None)


def _to_original_pixels(graph: SceneGraph, truth: SceneGraph) -> None:
    if not (truth.width and truth.height):
        raise InputError(f"its boxes need the width and height of the true image {truth.key!r}")
    size = np.array([truth.width, truth.height])
    short = max(1, min(SHORT_SIDE, round(LONG_SIDE * size.min() / size.max())))
    resized = short * size // size.min()
    for entity in graph.entities:
        if (np.array(entity.bbox[2:]) > resized + 1).any():
            raise InputError(
                f"the box {list(entity.bbox)} is outside {resized[0]}x{resized[1]}, the size under "
                f"the standard MIN_SIZE_TEST {SHORT_SIDE} and MAX_SIZE_TEST {LONG_SIDE}"
            )
        entity.bbox = tuple((np.tile(size / resized, 2) * entity.bbox).tolist())


def _graph(
    key: str | int, entities: list[Entity], relations: list[Relation], placeholders: set[str]
) -> SceneGraph:
    graph = SceneGraph(image_id=key, entities=entities, relations=relations)
    if cause := graph.excess(MAX_PREDICTED_RELATIONS):
        raise InputError(cause)
    real = [i for i, entity in enumerate(entities) if entity.label not in placeholders]
    return graph if len(real) == len(entities) else graph.keeping(real)


def _names(numbers: Sequence[int], names: Sequence[str], kind: str) -> list[str]:
    for number in numbers:
        if not 0 <= number < len(names):
            raise InputError(f"it has {kind} number {number}, but there are {len(names)}, from 0")
    return [names[number] for number in numbers]


def _load(path: Path) -> Any:
    """Mapped where possible, since Scene-Graph-Benchmark writes megabytes for each image."""
    with open_bytes(path) as file:
        if path.suffix.lower() != ".gz" and path.stat().st_size:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InputError(f"it holds more than the limit of {MAX_FILE_BYTES:,} bytes")
        return data


def _decode(data: Any, shape: type[T]) -> T:
    view = memoryview(data)
    return msgspec.json.decode(view[3 if view[:3] == _BOM else 0 :], type=shape, strict=False)


@contextmanager
def _located(place: object) -> Iterator[None]:
    try:
        yield
    except (*BAD_JSON, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{place}: {json_fault(error)}") from None
