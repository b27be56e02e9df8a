"""Boxes that users already have, among which a model finds the relations."""

import copy
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mmsgg import masks as mask_codes
from mmsgg.errors import InputError
from mmsgg.formats import base
from mmsgg.formats.checks import check_masks, refuse, size_fault, sound_records
from mmsgg.formats.pictures import picture_size
from mmsgg.formats.source import Source as DataSet
from mmsgg.graph import Rle, SceneGraph
from mmsgg.graph.annotations import fraction_fault
from mmsgg.graph.records import composed
from mmsgg.inference.inputs import Source


@dataclass
class Given:
    """One image's boxes [M, 4], as x1, y1, x2, y2 in its upright pixels.

    Attributes:
        labels: a name for each box, if they have names.
        masks: a mask or None for each box, if any has one.
        size: the width and height that the boxes' file states, either of which may be None.
    """

    boxes: Any
    labels: Sequence[str] | None = None
    masks: Sequence[Rle | list[list[float]] | None] | None = None
    size: tuple[int | None, int | None] = (None, None)

    def checked_boxes(self, width: int, height: int) -> np.ndarray:
        """The boxes as floats, if they and the masks fit an image of this size."""
        try:
            boxes = np.array(self.boxes.tolist() if hasattr(self.boxes, "tolist") else self.boxes)
            boxes = boxes.astype(float).reshape(len(boxes), 4)
        except (TypeError, ValueError) as error:
            raise InputError("its boxes must be rows of four numbers: x1, y1, x2, y2") from error
        if cause := next(filter(None, self._faults(boxes, width, height)), None):
            raise InputError(cause)
        return boxes

    def _faults(self, boxes: np.ndarray, width: int, height: int) -> Iterator[str | None]:
        if self.labels is not None and len(self.labels) != len(boxes):
            yield f"it has {len(boxes)} boxes but {len(self.labels)} labels"
        stated = SceneGraph(width=self.size[0], height=self.size[1], entities=[], relations=[])
        yield size_fault(stated, width, height)
        for i, box in enumerate(boxes):
            near, far = box[:2].clip(0), np.minimum(box[2:], (width, height))
            if not (np.isfinite(box).all() and (near < far).all()):
                yield (
                    f"box {i}, {box.tolist()}, covers nothing of the {width}x{height} picture; "
                    "boxes are x1, y1, x2, y2 in pixels"
                )
        yield fraction_fault(boxes.tolist())
        for i, mask in enumerate(self.masks or ()):
            if mask is not None and (cause := mask_codes.fault(mask, height, width)):
                yield f"entity {i}: {cause}"


def read_given(path: Path, sources: Sequence[Source]) -> list[Given | None]:
    """Each image's boxes, from labels in any format. An image that has no record gets None.

    The records pass the checks that training applies, but need no labels and no relations.
    """
    data, problems = DataSet(path, boxes_only=True), list[base.Problem]()
    splits = [data.load(name) for name in data.files]
    records = [(split, graph) for split in splits for graph in sound_records(split, problems)]
    for split, graph in records:
        if len({bool(entity.label) for entity in graph.entities}) > 1:
            cause = "give all of its entities a label, or none of them"
            problems.append(base.Problem(str(split.path), graph.key, cause))
    refuse(problems)
    return [
        None if index is None else _given(*records[index], source)
        for source, index in zip(sources, _match(records, sources), strict=True)
    ]


def _given(split: base.Split, stored: SceneGraph, source: Source) -> Given | None:
    graph = copy.deepcopy(stored)  # An image may be named twice.
    try:
        if split.in_fractions:
            is_file = isinstance(source.content, str)
            base.scale(graph, *picture_size(str(source.content)) if is_file else _size(source))
        else:
            graph = (split.finish or check_masks)(graph, True)
    except InputError as error:
        if split.in_fractions:
            return None  # The image cannot be read, which is reported when its turn comes.
        raise InputError(f"{split.path}: image {graph.key!r}: {error}") from error
    labels, masks = [e.label for e in graph.entities], [e.mask for e in graph.entities]
    return Given(
        [entity.bbox for entity in graph.entities],
        labels if any(labels) else None,
        masks if any(masks) else None,
        (graph.width, graph.height),
    )


def _size(source: Source) -> tuple[int, int]:
    height, width = source.read().shape[:2]
    return width, height


def _plain(name: str | int) -> str:
    """Windows writes a backslash, and macOS stores an accent apart from its letter."""
    return str(PurePosixPath(composed(str(name)).replace("\\", "/")))


def _stem(name: str) -> str:
    """COCO's image 139 is 000000000139.jpg."""
    stem = PurePosixPath(name).stem
    return stem.lstrip("0") if stem.isdigit() else stem


def _record_names(split: base.Split, graph: SceneGraph) -> Iterator[tuple[str, str]]:
    picture = split.pictures.find(graph.file_name)
    if picture:
        yield "file", os.path.realpath(picture)
    if graph.file_name:
        yield "name", _plain(graph.file_name)
    if graph.image_id is not None:
        yield "id", _plain(graph.image_id)
    # Neither YOLO's labels nor a detector's results say what the image's suffix is.
    if not graph.file_name or (split.in_fractions and not picture):
        yield "stem", _stem(_plain(graph.file_name or graph.key))


def _source_names(source: Source) -> Iterator[tuple[int, tuple[str, str]]]:
    """The names that an image's record may have, each with a rank: the lowest is the surest."""
    if isinstance(source.content, str):
        yield 0, ("file", os.path.realpath(source.content))
    for kind in "name", "id":
        yield from ((1, (kind, _plain(name))) for name in (source.image_id, source.name))
    if source.file_name:
        parts = _plain(Path(source.file_name).absolute().as_posix()).split("/")
        yield from ((1000 - n, ("name", "/".join(parts[-n:]))) for n in range(1, len(parts) + 1))
        yield 1000, ("stem", _stem(parts[-1]))


def _match(
    records: Sequence[tuple[base.Split, SceneGraph]], sources: Sequence[Source]
) -> list[int | None]:
    """Each image's record. One record never serves two files, so `a.png` does not lend its
    boxes to `sub/a.png`; an image for which that leaves a doubt gets none."""
    by_name = defaultdict(list)
    for index, record in enumerate(records):
        for name in _record_names(*record):
            by_name[name].append(index)
    best: dict[str, tuple[int, int | None]] = {
        source.name: min(
            ((rank, by_name[n][0]) for rank, n in _source_names(source) if len(by_name[n]) == 1),
            default=(0, None),
        )
        for source in sources
    }
    claims, surest = Counter(best.values()), dict[int | None, int]()
    for rank, claimed in claims:
        surest[claimed] = min(rank, surest.get(claimed, rank))
    return [
        index if rank == surest[index] and (rank <= 1 or claims[rank, index] == 1) else None
        for rank, index in (best[source.name] for source in sources)
    ]
