"""Matching a file of predictions against ground truth, one line at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.evaluation.evaluator import Evaluator, Record
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.predictions import read_predictions
from mmsgg.graph.records import composed

_NORMALISED = "look normalised to 0..1; give x1, y1, x2, y2 in the original picture's pixels"
_RESIZED = (
    "width and height are not the ground truth's; give boxes in the original picture's pixels"
)


@dataclass
class MatchedFile:
    """A prediction file's records, and the numbers of the lines that deserve a word."""

    path: str | Path
    records: list[Record] = field(default_factory=list)
    other_images: list[int] = field(default_factory=list)
    normalised: list[int] = field(default_factory=list)
    resized: list[int] = field(default_factory=list)
    negative: list[int] = field(default_factory=list)

    def warnings(self) -> list[str]:
        causes = (
            (self.other_images, "left out, as the ground truth has no such image"),
            (self.normalised, f"the boxes {_NORMALISED}"),
            (self.resized, _RESIZED),
            (self.negative, "oiv6 leaves out negative scores; give probabilities, not logits"),
        )
        return [f"{self.path}, {_lines(lines)}: {cause}" for lines, cause in causes if lines]


def match_file(evaluator: Evaluator, truths: Annotations, path: str | Path) -> MatchedFile:
    """Matches every true image with its line, holding one prediction at a time."""
    find = _finder(truths)
    boxes_count = not all(protocol.masks for protocol in evaluator.protocols)
    needs_masks = evaluator.options.panoptic_quality or any(p.masks for p in evaluator.protocols)
    has_floor = any(protocol.open_images for protocol in evaluator.protocols)
    if boxes_count:
        _check_scale(truths)
    matched, line_of, with_boxes, number = MatchedFile(path), dict[int, int](), 0, 0
    for number, prediction in read_predictions(path):
        if (index := find(prediction.key)) is None:
            matched.other_images.append(number)
            continue
        truth = truths.graph(index, needs_masks)
        try:
            if (first := line_of.setdefault(index, number)) != number:
                raise InputError(f"the image is repeated; it was first on line {first}")
            matched.records.append(evaluator.match(truth, prediction))
        except InputError as error:
            raise InputError(f"{path}, line {number} (image {truth.key!r}): {error}") from None
        if boxes_count and prediction.entities:
            with_boxes += 1
            _note_scale(matched, number, truth, prediction)
        if has_floor and min([r.score or 0 for r in prediction.relations], default=0) < 0:
            matched.negative.append(number)
    if missing := [truths.key(i) for i in range(len(truths)) if i not in line_of]:
        raise InputError(_missing(matched, missing, len(truths), number))
    _refuse_another_scale(matched, with_boxes)
    return matched


def _refuse_another_scale(matched: MatchedFile, with_boxes: int) -> None:
    path = matched.path
    if with_boxes and len(matched.normalised) == with_boxes:
        raise InputError(f"{path}, {_lines(matched.normalised)}: all boxes {_NORMALISED}")
    # A few odd sizes may be slips in the ground truth, which no user of a benchmark can mend.
    if 2 * len(matched.resized) > with_boxes:
        raise InputError(f"{path}, {_lines(matched.resized)}: {_RESIZED}")


def _finder(truths: Annotations) -> Callable[[str], int | None]:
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


def _unmasked(truths: Annotations) -> Iterator[SceneGraph]:
    return (truths.graph(i, masks=False) for i in range(len(truths)))


def _check_scale(truths: Annotations) -> None:
    """Refuses normalised ground truth, in which the +1 of box IoU lets most boxes match."""
    verdicts = (_looks_normalised(truth) for truth in _unmasked(truths) if truth.entities)
    if next(verdicts, False) and all(verdicts):
        raise InputError(f"{truths.path}: all boxes {_NORMALISED}")


def _looks_normalised(graph: SceneGraph) -> bool:
    # Unclipped boxes pass 1 a little, and whole numbers are pixels.
    small = all(max(entity.bbox) <= 1.5 for entity in graph.entities)
    return small and any(x % 1 for entity in graph.entities for x in entity.bbox)


def _note_scale(matched: MatchedFile, line: int, truth: SceneGraph, prediction: SceneGraph) -> None:
    true_size, size = (truth.width, truth.height), (prediction.width, prediction.height)
    if _looks_normalised(prediction):
        matched.normalised.append(line)
    elif size != true_size and all(size + true_size):
        matched.resized.append(line)


def _missing(matched: MatchedFile, missing: list[str], images: int, last_line: int) -> str:
    names = ", ".join(map(repr, missing[:3])) + (", ..." if len(missing) > 3 else "")
    end = f"ends at line {last_line}" if last_line else "is empty,"
    message = (
        f"{matched.path} {end} with {len(missing)} of the ground truth's "
        f"{images} images missing: {names}. Every image needs a line, even with empty lists"
    )
    if matched.other_images:
        message += f"; the ground truth lacks the image of {_lines(matched.other_images)}"
    return message


def _lines(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + (f" and {len(numbers) - 1} more" if len(numbers) > 1 else "")
