"""Everything that `mmsgg data check` finds, beyond the faults that stop a file being read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mmsgg.errors import InputError
from mmsgg.formats.base import Problem, Split
from mmsgg.formats.checks import (
    check_masks,
    lookalikes,
    missing_picture,
    reconcile_size,
    size_fault,
    sound_records,
)
from mmsgg.formats.pictures import picture_size, read_picture
from mmsgg.formats.source import Source
from mmsgg.graph import SceneGraph
from mmsgg.masks import fault


def _box_oddities(graph: SceneGraph, width: int | None, height: int | None) -> Iterator[str]:
    for i, entity in enumerate(graph.entities):
        x1, y1, x2, y2 = entity.bbox
        if x1 == x2 or y1 == y2:
            yield f"entity {i}: the box {list(entity.bbox)} has no area"
        # A pixel of slack, for tools that round or count from 1.
        elif min(x1, y1) < -1 or x2 > (width or x2) + 1 or y2 > (height or y2) + 1:
            yield f"entity {i}: the box {list(entity.bbox)} passes the picture's edge"


def _relation_oddities(graph: SceneGraph) -> Iterator[str]:
    first: dict[tuple[int, int, str], int] = {}
    for i, r in enumerate(graph.relations):
        if r.subject == r.object:
            yield f"relation {i}: entity {r.subject} is both its subject and its object"
        if (earlier := first.setdefault((r.subject, r.object, r.predicate), i)) != i:
            yield f"relation {i}: it repeats relation {earlier}"


def _mask_faults(graph: SceneGraph, width: int, height: int) -> Iterator[str]:
    """Those that only the image's size shows, where the record states none."""
    if not (graph.width and graph.height):
        for i, entity in enumerate(graph.entities):
            if entity.mask is not None and (cause := fault(entity.mask, height, width)):
                yield f"entity {i}: {cause}"


class Inspection:
    """Collects the problems of a data set. `pictures` is "decode", "headers" or "skip"."""

    def __init__(self, source: Source, splits: Sequence[str], pictures: str = "decode") -> None:
        self.pictures, self._is_published = pictures, source.reader.is_published
        self.problems: list[Problem] = []
        self.images = 0
        self._split_of_picture: dict[str, str] = {}
        for name in splits:
            try:
                self._inspect(name, source.load(name))
            except InputError as error:
                file, _, cause = str(error).partition(": ")
                self.problems.append(Problem(file, None, cause))
        # What concerns a shared file has been found once for each split.
        self.problems = list(dict.fromkeys(self.problems))

    def _add(self, split: Split, key: str | None, causes: Iterable[str], level: str) -> None:
        self.problems.extend(Problem(str(split.path), key, cause, level) for cause in causes)

    def _inspect(self, name: str, split: Split) -> None:
        if not self.images:
            for names in (split.vocabulary.entities, split.vocabulary.predicates):
                self._add(split, None, lookalikes(names), "warning")
        records = self._with_pictures_found(name, split)
        for graph in sound_records(replace(split, records=records), self.problems):
            self._inspect_image(split, graph)

    def _with_pictures_found(self, name: str, split: Split) -> Iterator[SceneGraph | Problem]:
        """Comes before the other checks, so that a faulty label hides no missing image."""
        nameless = []
        before = self.images
        for graph in split.records:
            self.images += not (isinstance(graph, Problem) and graph.level == "warning")
            yield graph
            if isinstance(graph, Problem) or self.pictures == "skip":
                continue
            if not graph.file_name:
                nameless.append(graph.key)
            elif not (path := split.pictures.find(graph.file_name)):
                cause = missing_picture(split.pictures, graph.file_name)
                self._add(split, graph.key, [cause], "error")
            elif (first := self._split_of_picture.setdefault(path, name)) != name:
                self._add(split, graph.key, [f"its picture is in the {first} split too"], "warning")
        if self.images == before:
            self._add(split, None, [f"the {name} split has no images"], "error")
        elif len(nameless) == self.images - before:
            cause = "no image has a file_name, so it serves for scoring but not for training"
            self._add(split, None, [cause], "warning")
        else:
            for key in nameless:
                self._add(split, key, [missing_picture(split.pictures, None)], "error")

    def _size(self, path: str) -> tuple[int, int]:
        if self.pictures == "headers":
            return picture_size(path)
        height, width = read_picture(path).shape[:2]
        return width, height

    def _inspect_image(self, split: Split, graph: SceneGraph) -> None:
        path = split.pictures.find(graph.file_name)
        self._add(split, graph.key, _relation_oddities(graph), "warning")
        if split.finish and not (path and self.pictures != "skip"):
            return  # This format's boxes or masks come from images.
        try:
            graph = (split.finish or check_masks)(graph, True)
            size = graph.width, graph.height
            if path and self.pictures != "skip":
                size = self._size(path)
                if cause := size_fault(graph, *size):
                    stays = reconcile_size(graph, *size, self._is_published(split.vocabulary))
                    self._add(split, graph.key, [cause], "error" if stays else "warning")
                self._add(split, graph.key, _mask_faults(graph, *size), "error")
            self._add(split, graph.key, _box_oddities(graph, *size), "warning")
        except InputError as error:
            self._add(split, graph.key, [str(error)], "error")
