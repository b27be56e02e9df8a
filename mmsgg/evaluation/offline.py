"""Matching a file of predictions against ground truth, one record at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.evaluation.evaluator import CUT, Evaluator, Record
from mmsgg.evaluation.foreign import Finder, Numbered, foreign_reader, read_sgbench
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.annotations import fraction_fault
from mmsgg.graph.predictions import read_predictions
from mmsgg.graph.records import composed

# What can be wrong with some records without making the score worthless.
_LEFT_OUT = "left out, as the ground truth has no such image"
_SCALE = "boxes look normalised to 0..1; give x1, y1, x2, y2 in the original image's pixels"
_NORMALISED = f"the {_SCALE}"
_RESIZED = "width and height are not the ground truth's; give boxes in the original image's pixels"
_NEGATIVE = "oiv6 leaves out negative scores; give probabilities, not logits"
_CUT = "the graph was cut for reading, so these scores understate the model's"
# Version 0.1 and other programs state neither `cut` nor `task`. These are said only if every
# record looks so, in a file that is too long for that to be chance.
_LOOKS_CUT = f"no image has more than 12 relations, so probably {CUT}"
_LOOKS_GIVEN = "the boxes are the true ones; if the model had them, add --task predcls or sgcls"
_SHORT_GRAPH, _ENOUGH_TO_GUESS = 12, 5


@dataclass
class MatchedFile:
    """The matches of some predictions.

    Attributes:
        path: what messages call the predictions.
        read: yields them, numbered. The report reads them a second time.
        unit: what the numbers count.
        noted: the numbers of the predictions that each warning is about.
    """

    path: str | Path
    read: Callable[[], Numbered]
    unit: str = "line"
    records: list[Record] = field(default_factory=list)
    noted: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = field(default_factory=list)

    @property
    def other_images(self) -> list[int]:
        return self.noted[_LEFT_OUT]

    def place(self, numbers: list[int]) -> str:
        more = f" and {len(numbers) - 1} more" if len(numbers) > 1 else ""
        return f"{self.path}, {self.unit} {numbers[0]}{more}"

    def warnings(self) -> list[str]:
        noted = [f"{self.place(numbers)}: {why}" for why, numbers in self.noted.items() if numbers]
        return noted + [f"{self.path}: {remark}" for remark in self.remarks]


def match_file(evaluator: Evaluator, truths: Annotations, path: str | Path) -> MatchedFile:
    """Matches every true image with its record in JSON Lines or in another toolbox's file."""
    matched = MatchedFile(path, partial(read_predictions, path))
    if reader := foreign_reader(Path(path)):
        matched = MatchedFile(path, partial(reader, Path(path), truths, _finder(truths)), "record")
    if reader is read_sgbench:
        first = f"{truths.listed.entities[0]!r} and {truths.listed.predicates[0]!r}"
        matched.remarks.append(f"its numbers index the ground truth's lists, where 0 is {first}")
    if truths.listed != truths.vocabulary:
        matched.read = partial(_without_placeholders, matched.read, truths)
    return match_all(evaluator, truths, matched)


def _without_placeholders(read: Callable[[], Numbered], truths: Annotations) -> Numbered:
    """A model that was trained on the ground truth's lists may predict their placeholders."""
    classes = {*truths.listed.entities} - {*truths.vocabulary.entities}
    predicates = {*truths.listed.predicates} - {*truths.vocabulary.predicates}
    for number, graph in read():
        graph.relations = [r for r in graph.relations if r.predicate not in predicates]
        graph.segments = graph.segments and [s for s in graph.segments if s.label not in classes]
        real = [i for i, entity in enumerate(graph.entities) if entity.label not in classes]
        yield number, graph if len(real) == len(graph.entities) else graph.keeping(real)


def match_all(evaluator: Evaluator, truths: Annotations, matched: MatchedFile) -> MatchedFile:
    """Fills `matched` from its predictions, holding one at a time."""
    find = _finder(truths)
    boxes_count = not all(protocol.masks for protocol in evaluator.protocols)
    needs_masks = evaluator.options.panoptic_quality or any(p.masks for p in evaluator.protocols)
    number_of, with_boxes, number = dict[int, int](), 0, 0
    for number, prediction in matched.read():
        if (index := find(prediction.key)) is None:
            matched.other_images.append(number)
            continue
        truth = truths.graph(index, needs_masks)
        try:
            if (first := number_of.setdefault(index, number)) != number:
                raise InputError(f"the image is repeated; it was first on {matched.unit} {first}")
            matched.records.append(evaluator.match(truth, prediction))
            evaluator.task([matched.records[0], matched.records[-1]])
        except InputError as error:
            raise InputError(f"{matched.place([number])} (image {truth.key!r}): {error}") from None
        with_boxes += bool(prediction.entities)
        for doubt in _doubts(evaluator, truth, prediction, boxes_count):
            matched.noted[doubt].append(number)
    if missing := [truths.key(i) for i in range(len(truths)) if i not in number_of]:
        raise InputError(_missing(matched, missing, len(truths), number))
    _weigh_doubts(matched, with_boxes)
    return matched


def _doubts(
    evaluator: Evaluator, truth: SceneGraph, prediction: SceneGraph, boxes_count: bool
) -> Iterator[str]:
    """What is suspicious about one prediction."""
    entities, relations = prediction.entities, prediction.relations
    if boxes_count and entities:
        true_size, size = (truth.width, truth.height), (prediction.width, prediction.height)
        if fraction_fault(entity.bbox for entity in entities):
            yield _NORMALISED
        elif size != true_size and all(size + true_size):
            yield _RESIZED
    has_floor = any(protocol.open_images for protocol in evaluator.protocols)
    if has_floor and min([r.score or 0 for r in relations], default=0) < 0:
        yield _NEGATIVE
    if prediction.cut:
        yield _CUT
    elif prediction.task is None:
        if prediction.file_name and len(relations) <= _SHORT_GRAPH:
            yield _LOOKS_CUT
        unnamed = evaluator.options.task is None and len(entities) == len(truth.entities)
        if unnamed and [e.bbox for e in entities] == [e.bbox for e in truth.entities]:
            yield _LOOKS_GIVEN


def _weigh_doubts(matched: MatchedFile, with_boxes: int) -> None:
    """Raises what holds for the whole file, and drops the guesses that do not."""
    normalised, resized = matched.noted[_NORMALISED], matched.noted[_RESIZED]
    if with_boxes and len(normalised) == with_boxes:
        raise InputError(f"{matched.place(normalised)}: all {_SCALE}")
    # A few odd sizes may be slips in the ground truth, which no user of a benchmark can mend.
    if 2 * len(resized) > with_boxes:
        raise InputError(f"{matched.place(resized)}: {_RESIZED}")
    for guess in _LOOKS_CUT, _LOOKS_GIVEN:
        if len(matched.noted.pop(guess, ())) == len(matched.records) >= _ENOUGH_TO_GUESS:
            matched.remarks.append(guess)


def _finder(truths: Annotations) -> Finder:
    """Finds an image by its key or else its file name, which is all that `predict` knows."""
    by_key = {truths.key(i): i for i in range(len(truths))}

    @cache
    def by_name() -> dict[str, int]:
        names = {_plain(name): i for i in range(len(truths)) if (name := truths.file_name(i))}
        return names | {_plain(key): i for key, i in by_key.items()}

    return lambda key: by_key[key] if key in by_key else by_name().get(_plain(key))


def _plain(name: str) -> str:
    """A file's name as any operating system would write it."""
    return composed(name).replace("\\", "/")


def _missing(matched: MatchedFile, missing: list[str], images: int, last: int) -> str:
    names = ", ".join(map(repr, missing[:3])) + (", ..." if len(missing) > 3 else "")
    end = f"ends at {matched.unit} {last}" if last else "is empty,"
    message = (
        f"{matched.path} {end} with {len(missing)} of the ground truth's {images} images "
        f"missing: {names}. Every image needs a {matched.unit}, even with empty lists"
    )
    if matched.other_images:
        message += f"; the ground truth lacks the image of {matched.place(matched.other_images)}"
    return message
