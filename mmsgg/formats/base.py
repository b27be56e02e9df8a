"""What a reader gives, and the helpers that readers share.

A reader is a module with:

- `NAME`, and `MARKERS`: glob patterns, any of which marks a folder as its own;
- `split_files(folder) -> {split: annotation file}`;
- `load(folder, split) -> Split`;
- if it is a benchmark that leaves labels out, `FILTERS`, and any other `TRAINING_FILTERS`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mmsgg.errors import InputError
from mmsgg.graph import Box, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Finish, MaskFile, Pictures
from mmsgg.graph.files import BAD_JSON, json_fault

SPLITS = ("train", "val", "test")
RELATED_ONLY = {"drop_unrelated_images": True}

T = TypeVar("T")


class Problem(NamedTuple):
    """Something wrong with a file or an image. An error stops training; a warning does not."""

    file: str
    image: str | None
    cause: str
    level: str = "error"

    def __str__(self) -> str:
        image = "" if self.image is None else f"image {self.image!r}: "
        return f"{self.file}: {image}{self.cause}"


@dataclass
class Split:
    """One split as its file has it, not yet checked. `records` can be walked once."""

    path: Path
    vocabulary: Vocabulary
    records: Iterable[SceneGraph | Problem]
    pictures: Pictures
    finish: Finish | None = None
    # The file's own class lists, where they may be narrower than the folder's vocabulary.
    declared: Vocabulary | None = None
    mask_file: MaskFile | None = None

    def __post_init__(self) -> None:
        self.vocabulary = self.vocabulary.composed()
        self.declared = self.declared and self.declared.composed()


def find(folder: Path, *patterns: str) -> Path | None:
    """The file that the first matching pattern names."""
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)


def require(folder: Path, *patterns: str, origin: str = "") -> Path:
    """The same, for a file that the format cannot do without. `origin` says who publishes it."""
    if path := find(folder, *patterns):
        return path
    advice = origin and f"; it comes from {origin}"
    raise InputError(f"{folder}: {' or '.join(patterns)} is missing{advice}")


def existing(folder: Path, patterns: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """The annotation file of each split that has one."""
    return {split: path for split, names in patterns.items() if (path := find(folder, *names))}


def parse_each(
    path: Path, items: Iterable[T], parse: Callable[[T], SceneGraph], name: Callable[[T], Any]
) -> Iterator[SceneGraph | Problem]:
    """Each item's record, or why it has none."""
    for item in items:
        try:
            yield parse(item)
        except BAD_JSON as error:
            yield Problem(str(path), str(name(item)), json_fault(error))


def name_at(names: Sequence[str], index: int, what: str) -> str:
    """The name with a 0-based id. A negative id must not count from the end."""
    if not 0 <= index < len(names):
        raise InputError(f"{what} id {index} is not between 0 and {len(names) - 1}")
    return names[index]


def look_up(table: Mapping[Any, T], key: Any, what: str) -> T:
    """What an id stands for."""
    if key not in table:
        raise InputError(f"there is no {what} with id {key!r}")
    return table[key]


def named_relations(rows: Iterable[tuple[int, int, int]], names: Sequence[str]) -> list[Relation]:
    """Relations from rows of subject position, object position and 0-based predicate."""
    return [Relation(s, o, name_at(names, p, "predicate")) for s, o, p in rows]


class DistinctEntities(dict[tuple[str, Box], int]):
    """Positions for formats that repeat the label and the box in every relation."""

    def position(self, label: str, box: Box) -> int:
        return self.setdefault((label, box), len(self))

    def entities(self) -> list[Entity]:
        return [Entity(label, box) for label, box in self]
