"""A folder's images and their labels, as the page reads and changes them."""

import os
from collections import Counter
from hashlib import blake2b
from pathlib import Path
from threading import RLock
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmsgg.errors import InputError, plain
from mmsgg.formats.checks import Checker, size_fault
from mmsgg.formats.json_files import decoder
from mmsgg.formats.own import OWN
from mmsgg.formats.pictures import picture_size
from mmsgg.formats.placeholders import is_placeholder
from mmsgg.formats.recognition import locate
from mmsgg.graph import Box, SceneGraph, Vocabulary
from mmsgg.graph.annotations import fraction_fault
from mmsgg.graph.files import BAD_JSON
from mmsgg.graph.limits import MAX_TRUE_RELATIONS
from mmsgg.graph.records import composed
from mmsgg.inference.inputs import SUFFIXES, find_pictures
from mmsgg.server.label_file import LabelFile, Record

MAX_NAME = 200
KINDS = ("class", "predicate")
DISMISSED = "dismissed_suggestions"
_fields = decoder(dict[str, Raw])


class LabelledBox(Struct):
    """`extra` is the JSON of the other fields. As text, a 64-bit id or a mask survives the page."""

    label: str
    bbox: Box
    extra: str = "{}"


class LabelledRelation(Struct):
    subject: int
    object: int
    predicate: str
    extra: str = "{}"


class ImageLabels(Struct):
    """One image's labels. `revision` names the stored record that they are, or are to replace."""

    revision: str
    entities: list[LabelledBox]
    relations: list[LabelledRelation]
    done: bool = False
    dismissed: list[str] = []
    width: int = 0
    height: int = 0


class ConflictError(Exception):
    """The stored labels are not those that the editor has seen."""


class Labels:
    """Every method sees what is on the disk now, and threads may share an instance.

    An image's name is its path below the folder, and only names that `scan` has found are served.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder.resolve(), RLock()
        self.files = {split: LabelFile(path) for split, path in _split_files(self.folder).items()}
        # Names that edits have added. They leave with their last use, as a typing slip should.
        self._provisional: tuple[set[str], ...] = set(), set()
        self.scan()

    def scan(self) -> dict[str, Any]:
        """Looks for images again, and returns their names and states."""
        found = find_pictures(self.folder, lambda name: name[name.rfind(".") :].lower() in SUFFIXES)
        # JSON cannot hold a name in a legacy encoding, and readers take a backslash for a slash.
        usable = (s for s in found if "\\" not in str(s.image_id))
        paths = {str(source.image_id): str(source.content) for source in usable}
        with self._lock:
            self.paths = paths
            self._refresh(force=True)
            return {"names": list(paths), "states": [self._state(name) for name in paths]}

    def _state(self, name: str) -> str:
        _, record = self._places.get(name, (None, None))
        return "new" if record is None else "done" if record.done else "started"

    def _refresh(self, force: bool = False) -> None:
        stale = {split: LabelFile(f.path) for split, f in self.files.items() if f.is_stale()}
        self.files |= stale
        if stale or force:
            self._places = dict[str, tuple[LabelFile, Record]]()
            for file in self.files.values():
                for record in file.records:
                    if name := self._image_of(record):
                        self._places.setdefault(name, (file, record))

    def _image_of(self, record: Record) -> str | None:
        """As readers do, looks below images/ and then below the folder."""
        stated = (record.file_name or "").replace("\\", "/")
        if (name := f"images/{stated}") in self.paths or (name := stated) in self.paths:
            return name
        # The slow way, for "./a.jpg" or an absolute path.
        paths = (os.path.normpath(self.folder / place / stated) for place in ("images", ""))
        names = (p.removeprefix(f"{self.folder}{os.sep}").replace(os.sep, "/") for p in paths)
        return next(filter(self.paths.__contains__, names), None)

    def _file_name(self, name: str) -> str:
        if name.startswith("images/"):
            return name.removeprefix("images/")
        return f"../{name}" if f"images/{name}" in self.paths else name

    def path(self, name: str) -> str:
        if name not in self.paths:
            raise InputError(f"{self.folder} has no image {name!r}")
        return self.paths[name]

    def get(self, name: str) -> ImageLabels:
        size = picture_size(self.path(name))
        with self._lock:
            self._refresh()
            file, record = self._places.get(name, (None, None))
        if not (file and record):
            return ImageLabels("", [], [], False, [], *size)
        try:
            if cause := size_fault(decoder(SceneGraph)(record.json), *size):
                raise InputError(cause)
            fields = _fields(record.json)
            entities = _with_extra(fields["entities"], LabelledBox)
            relations = _with_extra(fields["relations"], LabelledRelation)
            dismissed = decoder(list[str])(fields.get(DISMISSED, b"[]"))
            if {end for r in relations for end in (r.subject, r.object)} - {*range(len(entities))}:
                raise InputError("a relation's subject or object is out of range")
        except BAD_JSON as error:
            raise InputError(f"{file.path}: image {name!r}: {error}") from error
        return ImageLabels(_revision(record), entities, relations, record.done, dismissed, *size)

    def put(self, name: str, labels: ImageLabels) -> ImageLabels:
        """Stores an image's labels in the file that has it, or else in the training split's."""
        width, height = picture_size(self.path(name))
        with self._lock:
            try:
                self._refresh()
            except InputError as error:  # No fault of the edit, so the page must send it again.
                raise OSError(str(error)) from error
            file, old = self._places.get(name, (self.files["train"], None))
            if labels.revision != _revision(old):
                raise ConflictError
            fresh = {"file_name": self._file_name(name), "width": width, "height": height}
            new = self._record(_fields(old.json) if old else fresh, labels)
            before = self._lists_for(file)
            file.put(old, new)
            for kind, provisional in enumerate(self._provisional):
                added = [n for n in dict.fromkeys(new.names[kind]) if n not in before[kind]]
                provisional.update(set(added) - set(self.stuff()))
                unused = {n for n in provisional if not self._uses(kind, n)}
                provisional -= unused
                file.lists[kind] = [n for n in before[kind] + added if n not in unused]
            self._places[name] = file, new
            file.write()
            return self.get(name)

    def _record(self, fields: dict[str, Any], labels: ImageLabels) -> Record:
        classes, predicates = (self._speller(kind) for kind in (0, 1))
        for entity in labels.entities:
            entity.label = classes(entity.label)
        for relation in labels.relations:
            relation.predicate = predicates(relation.predicate)
        fields["entities"] = list(map(_with_fields, labels.entities))
        fields["relations"] = list(map(_with_fields, labels.relations))
        fields.pop(DISMISSED, None)
        if labels.dismissed and not labels.done:
            fields[DISMISSED] = labels.dismissed
        record = Record(msgspec.json.encode(fields), labels.done)
        _check(record)
        return record

    def _speller(self, kind: int) -> Any:
        """A function that checks a typed name, and makes "Dog " the "dog" that the folder has."""
        known = self._names(kind)
        spellings = {plain(name): name for name in reversed(known)}

        def spell(typed: str) -> str:
            if typed in known:
                return typed
            name = " ".join(composed(typed).split())
            if not (plain(name) and name.isprintable() and len(name) <= MAX_NAME):
                raise InputError(f"{typed[:MAX_NAME]!r} cannot be the name of a {KINDS[kind]}")
            if is_placeholder(name, bool(kind)):
                raise InputError(f"{name!r} is a placeholder, and cannot be a {KINDS[kind]}")
            return spellings.setdefault(plain(name), name)

        return spell

    def _uses(self, kind: int, name: str) -> int:
        return sum(file.counts[kind][name] for file in self.files.values())

    def _names(self, kind: int) -> dict[str, None]:
        """The folder's names in the order that readers give them, and then any unlisted ones."""
        listed = [name for file in self.files.values() for name in file.lists[kind]]
        used = sum((file.counts[kind] for file in self.files.values()), Counter[str]())
        return dict.fromkeys([*listed, *sorted({*used, *([] if kind else self.stuff())})])

    def stuff(self) -> list[str]:
        """The classes that have no instances. Readers refuse a class list that lacks one."""
        return list(dict.fromkeys(name for file in self.files.values() for name in file.stuff))

    def _lists_for(self, file: LabelFile) -> list[list[str]]:
        """A file's first lists must serve every split, since the others then depend on them."""
        return [file.lists[kind] or list(self._names(kind)) for kind in (0, 1)]

    def names(self) -> dict[str, Any]:
        """Each class and predicate with its number of uses, and whether drafts keep to them."""
        with self._lock:
            self._refresh()
            classes, predicates = ([(n, self._uses(k, n)) for n in self._names(k)] for k in (0, 1))
            only = self.files["train"].listed_only
            return {"classes": classes, "predicates": predicates, "listed_only": only}

    def change_names(self, kind: int, add: list[str], remove: list[str], only: bool | None) -> None:
        with self._lock:
            self._refresh()
            if used := [name for name in remove if self._uses(kind, name)]:
                raise InputError(f"the {KINDS[kind]} {used[0]!r} is in use")
            added, train = list(map(self._speller(kind), add)), self.files["train"]
            self._provisional[kind].difference_update(added)
            train.lists = self._lists_for(train)
            train.lists[kind] = list(dict.fromkeys(train.lists[kind] + added))
            train.listed_only = train.listed_only if only is None else only
            for file in self.files.values():
                lists = [file.lists[kind]] if kind else [file.lists[kind], file.stuff]
                if file is train or any(set(remove) & set(names) for names in lists):
                    for names in lists:
                        names[:] = [name for name in names if name not in remove]
                    file.write()

    def done(self, split: str) -> dict[str, Record]:
        """The finished records of a split, by their images' names."""
        with self._lock:
            self._refresh()
            wanted = self.files.get(split)
            return {name: r for name, (f, r) in self._places.items() if f is wanted and r.done}


def _split_files(folder: Path) -> dict[str, Path]:
    """Each split's file. Labels in another format are refused, since ours would hide them."""
    train = folder / "train.json"
    try:
        reader, _, files = locate(folder)
    except InputError as error:
        if "no data set found" not in str(error):
            raise
        return {"train": train}
    if reader is OWN:
        return {"train": train} | {split: path.resolve() for split, path in files.items()}
    if not reader.last_resort:
        raise InputError(
            f"{folder} has labels in another format ({reader.name}). To edit them, first run: "
            f"mmsgg data convert {folder} --out NEW_FOLDER"
        )
    return {"train": train}


def _revision(record: Record | None) -> str:
    return blake2b(bytes([record.done]) + record.json, digest_size=12).hexdigest() if record else ""


def _with_extra(items: Raw, shape: Any) -> list:
    known = set(shape.__struct_fields__) - {"extra"}

    def split(fields: dict[str, Raw]) -> Any:
        extra = msgspec.json.encode({k: v for k, v in fields.items() if k not in known})
        return decoder(shape)(msgspec.json.encode(fields | {"extra": extra.decode()}))

    return list(map(split, decoder(list[dict[str, Raw]])(items)))


def _with_fields(item: LabelledBox | LabelledRelation) -> dict[str, Any]:
    own = msgspec.structs.asdict(item)
    extra = _fields(own.pop("extra"))
    return own | {name: raw for name, raw in extra.items() if name not in own}


def _check(record: Record) -> None:
    """Refuses what training would refuse."""
    graph = decoder(SceneGraph)(record.json)
    checker = Checker(Vocabulary(tuple(record.names[0]), tuple(record.names[1])), "the list")
    boxes = (entity.bbox for entity in graph.entities)
    causes = graph.excess(MAX_TRUE_RELATIONS), *checker.faults(graph), fraction_fault(boxes)
    if cause := next(filter(None, causes), None):
        raise InputError(cause)
