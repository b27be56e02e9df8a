"""What a reader gives, and the helpers that readers share.

A reader is a module with:

- `NAME`, and `MARKERS`: glob patterns, any of which marks a folder as its own;
- `split_files(folder) -> {split: annotation file}`;
- `load(folder, split) -> Split`;
- if it is a benchmark that leaves labels out, `FILTERS`, and any other `TRAINING_FILTERS`.
"""

import codecs
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from mmsgg.errors import InputError
from mmsgg.graph import Box, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Finish, Pictures
from mmsgg.graph.files import open_bytes
from mmsgg.graph.records import composed

SPLITS = ("train", "val", "test")
MAX_FILE_BYTES = 2 * 1024**3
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

    def __post_init__(self) -> None:
        self.vocabulary = _composed(self.vocabulary)
        self.declared = self.declared and _composed(self.declared)


def _composed(names: Vocabulary) -> Vocabulary:
    return Vocabulary(*(tuple(map(composed, part)) for part in msgspec.structs.astuple(names)))


def find(folder: Path, *patterns: str) -> Path | None:
    """The file that the first matching pattern names."""
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)


def require(folder: Path, *patterns: str) -> Path:
    """The same, for a file that the format cannot do without."""
    if path := find(folder, *patterns):
        return path
    raise InputError(f"{folder}: {' or '.join(patterns)} is missing")


def existing(folder: Path, patterns: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """The annotation file of each split that has one."""
    return {split: path for split, names in patterns.items() if (path := find(folder, *names))}


def _read_bytes(path: Path) -> bytearray:
    data = bytearray()
    try:
        size = path.stat().st_size
        # In pieces, because a small gzip file can hold any amount.
        with open_bytes(path) as file:
            while size <= MAX_FILE_BYTES and (piece := file.read(1 << 20)):
                data += piece
                size = max(size, len(data))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the file cannot be read ({error})") from error
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file holds more than the limit of {MAX_FILE_BYTES:,} bytes")
    return data


def read_json(path: Path, shape: Any) -> Any:
    """A JSON file as the given type. Images typed `msgspec.Raw` are left to `decoder`, so
    that one bad image hides no other."""
    data = _read_bytes(path)
    body = memoryview(data)[3 if data.startswith(codecs.BOM_UTF8) else 0 :]
    try:
        try:
            return decoder(shape)(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # The standard parser gives a line and a column, and gets past the NaN that Python
            # writes, so that the image which has it can be named.
            return decoder(shape)(msgspec.json.encode(json.loads(data, parse_constant=str)))
    except UnicodeError as error:
        raise InputError(f"{path}: save the file as UTF-8 ({error})") from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error


class _Key(str):
    """A key that equals no other, so that a dict keeps repeated ones."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def read_images_by_id(path: Path) -> dict[str, msgspec.Raw]:
    """A JSON object of images. A parser would keep only the last of two with one id."""
    images: dict[str, msgspec.Raw] = {}
    for key, raw in read_json(path, dict[_Key, msgspec.Raw]).items():
        if images.setdefault(str(key), raw) is not raw:
            raise InputError(f"{path}: image {key!r}: the image id is repeated")
    return images


def decoder(shape: Any) -> Callable[[Any], Any]:
    """Decodes JSON as the given type; 2.0 and "2" pass for the number 2."""
    return msgspec.json.Decoder(shape, strict=False, dec_hook=lambda kind, text: kind(text)).decode


def parse_each(
    path: Path, items: Iterable[T], parse: Callable[[T], SceneGraph], name: Callable[[T], Any]
) -> Iterator[SceneGraph | Problem]:
    """Each item's record, or why it has none."""
    for item in items:
        try:
            yield parse(item)
        except (ValueError, msgspec.DecodeError) as error:
            yield Problem(str(path), str(name(item)), str(error))


def raw_name(raw: msgspec.Raw, *keys: str) -> Any:
    """What to call an image whose record is malformed: the first of `keys` that it has."""
    text = bytes(raw).decode(errors="replace")
    fields = json.loads(text)
    names = [fields.get(key) for key in keys] if isinstance(fields, dict) else []
    return next((name for name in names if name is not None), text[:60])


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
