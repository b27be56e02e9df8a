"""The faults that make a record unusable. Every reader's records pass through here."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mmsgg.errors import InputError, plain, suggestion
from mmsgg.formats.base import Problem, Split, scale
from mmsgg.formats.pictures import picture_size
from mmsgg.formats.placeholders import is_placeholder
from mmsgg.graph import Annotations, SceneGraph, Vocabulary
from mmsgg.graph.annotations import MAX_FRACTION, Pictures, fraction_fault
from mmsgg.graph.limits import MAX_COORDINATE, MAX_TRUE_RELATIONS
from mmsgg.graph.records import composed
from mmsgg.masks import fault, mask_size

_SHOWN = 5
# Looking for a near name is slow, and a file with the wrong lists has a million unknown labels.
_SUGGESTIONS = 100


def check_class_lists(place: str | Path, vocabulary: Vocabulary) -> None:
    if cause := vocabulary.fault():
        raise InputError(f"{place}: {cause}")


def lookalikes(names: Iterable[str]) -> Iterator[str]:
    """Reports names that differ only in case, spacing, the width of letters or a full stop."""
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(plain(name), name)) != name:
            yield f"{twin!a} and {name!a} look alike, but would be two classes"


def sorted_names(path: Path, names: Iterable[str], advice: str = "") -> tuple[str, ...]:
    """A class list from names that people typed, where a slip must not become a class."""
    ordered = tuple(sorted({composed(name) for name in names if name}))
    if cause := next(lookalikes(ordered), None):
        raise InputError(f"{path}: {cause}; spell them alike in every split{advice}")
    return ordered


class Checker:
    """Finds a record's faults, given the names that it may use and what to call their list."""

    def __init__(self, vocabulary: Vocabulary, list_name: str) -> None:
        self.classes, self.predicates = set(vocabulary.entities), set(vocabulary.predicates)
        self.list_name = list_name
        self.hints: dict[str, str] = {}

    def _unknown(self, kind: str, name: str, known: set[str]) -> str:
        if is_placeholder(name, kind == "predicate"):
            return f"the {kind} {name!r} is a placeholder; check whether the ids count from 0 or 1"
        if name not in self.hints and len(self.hints) < _SUGGESTIONS:
            self.hints[name] = suggestion(name, known)
        return f"the {kind} {name!r} is not in {self.list_name}{self.hints.get(name, '')}"

    def faults(self, graph: SceneGraph) -> Iterator[str]:
        """Also respells, in place, a name that differs from a listed one only in its codes."""
        # This runs for every entity of a data set, so the sound case is one test on locals.
        classes, low, high = self.classes, -float(MAX_COORDINATE), float(MAX_COORDINATE)
        for i, entity in enumerate(graph.entities):
            x1, y1, x2, y2 = entity.bbox
            if not (low < x1 <= x2 < high and low < y1 <= y2 < high):
                yield f"entity {i}: the box {list(entity.bbox)} {_box_fault(entity.bbox)}"
            if entity.label not in classes:
                entity.label = composed(entity.label)
                if entity.label not in classes:
                    yield f"entity {i}: {self._unknown('label', entity.label, classes)}"
        count, predicates = len(graph.entities), self.predicates
        for i, r in enumerate(graph.relations):
            if not (0 <= r.subject < count and 0 <= r.object < count):
                end = f"object {r.object}" if 0 <= r.subject < count else f"subject {r.subject}"
                yield f"relation {i}: {end} is out of range; its {count} entities count from 0"
            if r.predicate not in predicates:
                r.predicate = composed(r.predicate)
                if r.predicate not in predicates:
                    yield f"relation {i}: {self._unknown('predicate', r.predicate, predicates)}"


def _box_fault(box: tuple[float, ...]) -> str:
    if all(abs(value) < MAX_COORDINATE for value in box):
        return "is reversed; boxes are x1, y1, x2, y2 with x1 <= x2 and y1 <= y2"
    return f"is not four finite numbers below {MAX_COORDINATE:,}"


def _header_faults(graph: SceneGraph, seen: set[str]) -> Iterator[str]:
    if graph.image_id is None and not graph.file_name:
        yield f"it has neither image_id nor file_name, and comes after {len(seen)} other images"
    elif graph.key in seen:
        yield "the image id is repeated"
    for side in (graph.width, graph.height):
        if side is not None and not 0 < side < MAX_COORDINATE:
            yield f"a width or height of {side} is impossible"
    if cause := graph.excess(MAX_TRUE_RELATIONS):
        yield cause


def sound_records(split: Split, problems: list[Problem]) -> Iterator[SceneGraph]:
    """The records that have no fault. The faults of the others are added to `problems`."""
    check_class_lists(split.path, split.vocabulary)
    checker, seen = Checker(split.declared or split.vocabulary, "the class list"), set[str]()
    for graph in split.records:
        if isinstance(graph, Problem):
            problems.append(graph)
            continue
        if graph.file_name:
            graph.file_name = graph.file_name.replace("\\", "/")
        if isinstance(graph.image_id, int) and abs(graph.image_id) >= 2**63:
            graph.image_id = graph.key  # Such as a hash, which is too long to pack as a number.
        causes = [*_header_faults(graph, seen), *checker.faults(graph)]
        # The first box nearly always settles it, and this runs for every image.
        if graph.entities and graph.entities[0].bbox[2] <= MAX_FRACTION and not split.in_fractions:
            causes += filter(None, [fraction_fault(entity.bbox for entity in graph.entities)])
        seen.add(graph.key)
        if causes:
            problems.extend(Problem(str(split.path), graph.key, cause) for cause in causes)
        else:
            yield graph


def check_masks(graph: SceneGraph, masks: bool = True) -> SceneGraph:
    """Masks are checked when a record is asked for: it is slow, and box models need none."""
    size = mask_size(graph) or (graph.height, graph.width)
    for i, entity in enumerate(graph.entities):
        if entity.mask is not None and (cause := fault(entity.mask, *size)):
            raise InputError(f"entity {i}: {cause}")
    return graph


def from_fractions(pictures: Pictures, graph: SceneGraph, masks: bool) -> SceneGraph:
    """The `finish` of a format whose boxes are fractions, where only the image knows its size."""
    return check_masks(scale(graph, *picture_size(pictures.path(str(graph.file_name)))))


def missing_pictures(annotations: Annotations) -> Iterator[Problem]:
    for index in range(len(annotations)):
        if not annotations.has_picture(index):
            cause = missing_picture(annotations.pictures, annotations.file_name(index))
            yield Problem(str(annotations.path), annotations.key(index), cause)


def missing_masks(annotations: Annotations) -> Iterator[Problem]:
    for index in range(len(annotations)):
        if cause := annotations.missing_mask(index):
            yield Problem(str(annotations.path), annotations.key(index), cause)


def missing_picture(pictures: Pictures, name: str | None) -> str:
    return f"the picture {pictures.usual / name} is missing" if name else "it has no file_name"


def size_fault(graph: SceneGraph, width: int, height: int) -> str | None:
    """How a record's size disagrees with its upright image's, if it does."""
    if (graph.width or width, graph.height or height) == (width, height):
        return None
    cause = f"the labels say {graph.width}x{graph.height}, but the picture is {width}x{height}"
    if (graph.height, graph.width) == (width, height):
        cause += "; sizes and boxes must be those of the picture after its EXIF rotation"
    return cause


def reconcile_size(graph: SceneGraph, width: int, height: int, published: bool) -> str | None:
    """Says how a record's size disagrees with its image's. A benchmark's users cannot mend its
    files, so a `published` record is corrected in place, unless masks tie it to its size."""
    cause = size_fault(graph, width, height)
    if not (cause and published) or any(entity.mask is not None for entity in graph.entities):
        return cause
    boxes = np.reshape([entity.bbox for entity in graph.entities], (-1, 4))
    stated = np.array([graph.width or width, graph.height or height] * 2)
    scale = np.array([width, height] * 2) / stated
    # The image was resized after it was labelled. Otherwise only the stated size is wrong.
    if np.isclose(scale[0], scale[1], rtol=0.02) and (boxes <= 1.02 * stated).all():
        for entity, box in zip(graph.entities, (boxes * scale).tolist(), strict=True):
            entity.bbox = tuple(box)
    graph.width, graph.height = width, height
    return None


def check_picture_size(
    annotations: Annotations, graph: SceneGraph, width: int, height: int
) -> None:
    """Refuses a record whose stated size or masks do not fit its image."""
    try:
        if cause := reconcile_size(graph, width, height, annotations.published):
            raise InputError(cause)
        check_masks(replace(graph, width=width, height=height))
    except InputError as error:
        raise InputError(f"{annotations.path}: image {graph.key!r}: {error}") from error


def refuse(problems: list[Problem]) -> None:
    """Raises if there are any errors, and shows the first few."""
    if problems := [problem for problem in problems if problem.level == "error"]:
        lines = list(map(str, problems[:_SHOWN]))
        if len(problems) > _SHOWN:
            lines.append(f"and {len(problems) - _SHOWN:,} more; `mmsgg data check` lists them")
        raise InputError("\n".join(lines))
