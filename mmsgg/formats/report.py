"""Everything that `mmsgg data check` and `mmsgg data stats` find."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mmsgg.errors import InputError
from mmsgg.formats.base import Problem
from mmsgg.formats.checks import size_fault
from mmsgg.formats.pictures import picture_size, read_picture
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.annotations import pair_ids
from mmsgg.masks import fault


def missing_pictures(annotations: Annotations) -> Iterator[Problem]:
    for index in range(len(annotations)):
        if not annotations.has_picture(index):
            try:
                cause = f"the picture {annotations.picture_path(index)} is missing"
            except InputError:
                cause = "it has no file_name"
            yield Problem(str(annotations.path), annotations.key(index), cause)


def _box_oddities(graph: SceneGraph, width: int | None, height: int | None) -> Iterator[str]:
    for i, entity in enumerate(graph.entities):
        x1, y1, x2, y2 = entity.bbox
        if x1 == x2 or y1 == y2:
            yield f"entity {i}: the box {list(entity.bbox)} has no area"
        # A pixel of slack, for tools that round or count from 1.
        elif min(x1, y1) < -1 or x2 > (width or x2) + 1 or y2 > (height or y2) + 1:
            yield f"entity {i}: the box {list(entity.bbox)} passes the picture's edge"
    if graph.entities and all(max(entity.bbox) <= 1 for entity in graph.entities):
        yield "every box lies within one pixel; boxes are in pixels, not fractions"


def _relation_oddities(graph: SceneGraph) -> Iterator[str]:
    first: dict[tuple[int, int, str], int] = {}
    for i, r in enumerate(graph.relations):
        if r.subject == r.object:
            yield f"relation {i}: entity {r.subject} is both its subject and its object"
        if (earlier := first.setdefault((r.subject, r.object, r.predicate), i)) != i:
            yield f"relation {i}: it repeats relation {earlier}"


def _picture_faults(graph: SceneGraph, width: int, height: int) -> Iterator[str]:
    if cause := size_fault(graph, width, height):
        yield cause
    elif not (graph.width and graph.height):
        for i, entity in enumerate(graph.entities):
            if entity.mask is not None and (cause := fault(entity.mask, height, width)):
                yield f"entity {i}: {cause}"


def _image_problems(annotations: Annotations, index: int, pictures: str) -> Iterator[Problem]:
    file, key = str(annotations.path), annotations.key(index)
    present = pictures != "skip" and annotations.has_picture(index)
    try:
        graph = annotations.graph(index, masks=present or pictures == "skip")
        width, height = graph.width, graph.height
        if present:
            path = annotations.picture_path(index)
            size = read_picture(path).shape[1::-1] if pictures == "decode" else picture_size(path)
            width, height = size
            yield from (Problem(file, key, cause) for cause in _picture_faults(graph, *size))
    except InputError as error:
        # Where the picture is missing, that is the cause, and it has been reported.
        if present or pictures == "skip" or "no such picture" not in str(error):
            yield Problem(file, key, str(error).removeprefix(str(Problem(file, key, ""))))
        return
    for cause in (*_box_oddities(graph, width, height), *_relation_oddities(graph)):
        yield Problem(file, key, cause, "warning")


def deeper_problems(annotations: Annotations, pictures: str = "decode") -> Iterator[Problem]:
    """What reading alone does not find. `pictures` is "decode", "headers" or "skip"."""
    if pictures != "skip":
        yield from missing_pictures(annotations)
    for index in range(len(annotations)):
        yield from _image_problems(annotations, index, pictures)


def lookalikes(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of names that differ only in case, spacing or the encoding of an accent."""
    first: dict[str, str] = {}
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
        if first.setdefault(plain, name) != name:
            yield first[plain], name


def _ranked(names: Sequence[str], counts: np.ndarray) -> dict[str, int]:
    return dict(Counter(dict(zip(names, counts.tolist(), strict=True))).most_common())


def statistics(parts: Sequence[Annotations]) -> dict[str, Any]:
    """The counts of some splits of one data set, together."""
    names = parts[0].vocabulary
    tables = [part.relation_table() for part in parts]
    offsets = np.cumsum([0, *map(len, parts)])
    for table, offset in zip(tables, offsets, strict=False):
        table[:, 0] += offset
    table = np.concatenate(tables)
    size = max(len(names.predicates), 1)
    distinct = np.unique(pair_ids(table) * size + table[:, 3])
    predicates_per_pair = np.bincount(distinct // size)
    several = int((predicates_per_pair > 1).sum())
    entities = np.sum([part.entity_counts() for part in parts], axis=0)
    predicates = np.bincount(table[:, 3], minlength=len(names.predicates))
    return {
        "images": int(offsets[-1]),
        "images_with_relations": len(np.unique(table[:, 0])),
        "entities": int(entities.sum()),
        "relations": len(table),
        "repeated_relations": len(table) - len(distinct),
        "self_relations": int((table[:, 1] == table[:, 2]).sum()),
        "pairs": len(predicates_per_pair),
        "pairs_with_several_predicates": several,
        "percent_of_pairs_with_several": round(100 * several / max(len(predicates_per_pair), 1), 2),
        "entity_classes": len(names.entities),
        "predicate_classes": len(names.predicates),
        "entity_counts": _ranked(names.entities, entities),
        "predicate_counts": _ranked(names.predicates, predicates),
    }
