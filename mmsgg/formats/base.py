"""What a reader is given, what it gives, and the helpers that readers share."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mmsgg.errors import InputError
from mmsgg.formats.outline import outline, suffix
from mmsgg.graph import Box, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Finish, MaskFile, Pictures
from mmsgg.graph.files import BAD_JSON, json_fault
from mmsgg.graph.records import composed

SPLITS = ("train", "val", "test")
# The one split of a file whose name does not say which split it is.
WHOLE = "all"
RELATED_ONLY = {"drop_unrelated_images": True}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SUBFOLDERS = ("annotations", "json_dataset", "sceneGraphs", "psg", "vcoco", *_SPLIT_WORDS)
_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".h5", ".hdf5", ".yaml", ".yml")
# A folder with more has a file for each image, which no format here has.
_MAX_CANDIDATES = 200

T = TypeVar("T")
R = TypeVar("R")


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
    # Boxes are fractions of the image until `finish` has run.
    in_fractions: bool = False
    # Entity classes that only group others. They are no classes unless a label uses them.
    parents: Collection[str] = ()
    # The vocabulary is the names that the labels use, and not a list.
    inferred: bool = False

    def __post_init__(self) -> None:
        self.vocabulary = self.listed = self.vocabulary.composed()
        self.declared = self.declared and self.declared.composed()


class Layout(NamedTuple):
    """Where a data set is. With `boxes_only`, a reader asks for no names and no relations."""

    folder: Path
    files: dict[str, Path]
    boxes_only: bool = False


@dataclass(frozen=True)
class Reader:
    """One format.

    Attributes:
        signs: a kind of file and keys in it, as `Outline.has` takes them. Any one suffices.
        usual: glob patterns of the files' usual names, which are preferred to any other file.
        split_files: corrects the splits that file names suggest, if the content decides them.
        filters: what the format's benchmark leaves out; `training_filters` are added for "train".
        is_published: whether a vocabulary is a benchmark's, and not that of a user's own data.
        by_name: labels are names, and not ids.
        last_resort: another format in the same folder is preferred.
    """

    name: str
    load: Callable[[Layout, str], Split]
    signs: Sequence[tuple[str, str]]
    usual: Sequence[str] = ()
    split_files: Callable[[Layout], dict[str, Path]] = lambda layout: layout.files
    filters: Mapping[str, Any] = field(default_factory=dict)
    training_filters: Mapping[str, Any] = field(default_factory=dict)
    is_published: Callable[[Vocabulary], bool] = lambda names: False
    by_name: bool = False
    last_resort: bool = False


def refusing(name: str, sign: tuple[str, str], what: str) -> Reader:
    """Recognises a file that cannot serve as labels, in order to say `what` it is."""

    def load(layout: Layout, split: str) -> Split:
        raise InputError(f"{layout.files[split]}: it is {what}")

    return Reader(name, load, [sign], last_resort=True)


def sized(*sizes: tuple[int, int]) -> Callable[[Vocabulary], bool]:
    """Knows a benchmark by its numbers of entity classes and of predicates."""
    return lambda names: (len(names.entities), len(names.predicates)) in sizes


def split_named(name: str) -> str | None:
    """The split that a file's or a folder's name says, as in `instances_val2017.json`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    return next(filter(None, (_SPLIT_WORDS.get(word.lower()) for word in words)), None)


def candidates(folder: Path) -> list[Path]:
    """The files directly in a folder that may hold labels."""
    with suppress(OSError):
        # Not pathlib for each name: there may be a million images beside them.
        names = [n for n in os.listdir(folder) if n.lower().endswith((*_SUFFIXES, ".gz"))]  # noqa: PTH208
        paths = [folder / name for name in sorted(names)[:_MAX_CANDIDATES] if name[0] != "."]
        return [path for path in paths if suffix(path) in _SUFFIXES and path.is_file()]
    return []


def find(folder: Path, *patterns: str, signs: Sequence[tuple[str, str]] = ()) -> Path | None:
    """The file that the first matching pattern names, or else the one that has any of `signs`."""
    named = next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
    if named or not signs:
        return named
    found = []
    for path in candidates(folder):
        with suppress(InputError):
            found += [path] * any(outline(path).has(*sign) for sign in signs)
    if len(found) > 1:
        raise InputError(
            f"{folder}: {found[0].name} and {found[1].name} are of one kind; keep one of them"
        )
    return next(iter(found), None)


def require(
    folder: Path, *patterns: str, signs: Sequence[tuple[str, str]] = (), origin: str = ""
) -> Path:
    """The same, for a file that the format cannot do without. `origin` says who publishes it."""
    if path := find(folder, *patterns, signs=signs):
        return path
    advice = origin and f"; it comes from {origin}"
    raise InputError(f"{folder}: {' or '.join(patterns)} is missing{advice}")


def names_in_use(records: Iterable[SceneGraph | Problem]) -> Vocabulary:
    """The sorted names, for a format that lists none."""
    classes, predicates = set[str](), set[str]()
    for graph in records:
        if isinstance(graph, SceneGraph):
            classes.update([entity.label for entity in graph.entities])
            predicates.update([relation.predicate for relation in graph.relations])
    return Vocabulary(*(tuple(sorted(set(map(composed, n)))) for n in (classes, predicates)))


def scale(graph: SceneGraph, width: int, height: int) -> SceneGraph:
    """Turns a record's boxes and polygons from fractions into pixels, in place."""
    graph.width, graph.height = size = width, height
    for entity in graph.entities:
        x1, y1, x2, y2 = entity.bbox
        entity.bbox = (x1 * width, y1 * height, x2 * width, y2 * height)
        if isinstance(entity.mask, list):
            entity.mask = [[v * size[i % 2] for i, v in enumerate(p)] for p in entity.mask]
    return graph


def bounds(xs: Sequence[float], ys: Sequence[float]) -> Box:
    return min(xs), min(ys), max(xs), max(ys)


def parse_each(
    path: Path, items: Iterable[T], parse: Callable[[T], R], name: Callable[[T], Any]
) -> Iterator[R | Problem]:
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
