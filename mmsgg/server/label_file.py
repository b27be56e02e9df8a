"""One annotation file that is being edited.

Finished images are its `images`. The others wait in `unfinished_images`, which no reader looks at:
training would take their missing relations for absent ones. Finishing an image is then one atomic
write. Records stay as bytes, so an edit leaves the others, and every unknown field, as they were.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph.files import BAD_JSON, json_fault, open_bytes, replacing
from mmsgg.graph.records import composed
from mmsgg.graph.versions import Versioned

LISTS = ("entity_classes", "predicate_classes")
DONE, UNFINISHED = "images", "unfinished_images"


class _Name(Struct, gc=False):
    label: str = ""
    predicate: str = ""


class _Summary(Struct, gc=False):
    entities: list[_Name]
    relations: list[_Name]
    file_name: str | None = None


class _Known(Versioned, kw_only=True):
    images: list[Raw]
    unfinished_images: tuple[Raw, ...] = ()
    entity_classes: tuple[str, ...] = ()
    predicate_classes: tuple[str, ...] = ()
    stuff_classes: tuple[str, ...] = ()
    suggest_listed_only: bool | None = None


_summarise = decoder(_Summary)


class Record:
    """One image's JSON. `names` are the classes and the predicates that it uses."""

    __slots__ = ("done", "file_name", "json", "names")

    def __init__(self, json: bytes, done: bool) -> None:
        found = _summarise(json)
        self.json, self.done, self.file_name = json, done, found.file_name
        self.names = (
            [composed(entity.label) for entity in found.entities],
            [composed(relation.predicate) for relation in found.relations],
        )


class LabelFile:
    """The file as it was last read or written. It need not exist yet.

    Attributes:
        lists: its class list and its predicate list, which are empty if it has none.
        stuff: the classes that it says have no instances.
        counts: how often its records use each class, and each predicate.
        listed_only: whether suggestions keep to the lists. They do if someone else wrote the lists.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, _stamp(path)
        self._fields = read_json(path, dict[str, Raw]) if self._stamp else {}
        known = read_json(path, _Known) if self._stamp else _Known(images=[])
        self.lists = [list(map(composed, getattr(known, name))) for name in LISTS]
        self.stuff = list(map(composed, known.stuff_classes))
        stated = known.suggest_listed_only
        self.listed_only = all(self.lists) if stated is None else stated
        self.records = [self._read(raw, True) for raw in known.images]
        self.records += [self._read(raw, False) for raw in known.unfinished_images]
        self.counts = [Counter(n for r in self.records for n in r.names[kind]) for kind in (0, 1)]
        for name in (*LISTS, DONE, UNFINISHED, "stuff_classes", "suggest_listed_only"):
            self._fields.pop(name, None)
        self._fields = {name: raw.copy() for name, raw in self._fields.items()}

    def _read(self, raw: Raw, done: bool) -> Record:
        try:
            return Record(bytes(raw), done)
        except BAD_JSON as error:
            name = raw_name(raw, "image_id", "file_name")
            raise InputError(f"{self.path}: image {name!r}: {json_fault(error)}") from error

    def is_stale(self) -> bool:
        """Whether another program has changed the file, or a write has failed."""
        return self._stamp != _stamp(self.path)

    def put(self, old: Record | None, new: Record) -> None:
        """Replaces or adds a record, in memory."""
        if old:
            self.records[self.records.index(old)] = new
        else:
            self.records.append(new)
        for kind, counts in enumerate(self.counts):
            counts.update(new.names[kind])
            counts.subtract(old.names[kind] if old else ())

    def write(self) -> None:
        """Writes the file, one image to a line. It appears whole or not at all."""
        self._stamp = (-1,)
        head: dict[str, Any] = dict(zip(LISTS, self.lists, strict=True)) | self._fields
        if self.stuff:
            head["stuff_classes"] = self.stuff
        head["suggest_listed_only"] = self.listed_only
        with replacing(self.path) as partial:
            with open_bytes(partial, "wb") as file:
                file.write(msgspec.json.encode(head)[:-1])
                for key, done in (DONE, True), (UNFINISHED, False):
                    lines = b",\n".join([r.json for r in self.records if r.done is done])
                    file.writelines([f',\n"{key}":[\n'.encode(), lines, b"\n]"])
                file.write(b"}\n")
            with suppress(FileNotFoundError):
                partial.chmod(self.path.stat().st_mode)
            stamp = _stamp(partial)
        self._stamp = stamp


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
