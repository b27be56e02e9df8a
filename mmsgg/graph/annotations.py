"""The labels of one split, packed into a few arrays, and their JSON form."""

import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np

from mmsgg.errors import InputError
from mmsgg.graph.files import open_bytes, replacing
from mmsgg.graph.records import SceneGraph, Vocabulary

# A reader's work that needs other files, put off until a record is asked for. The flag says
# whether masks are wanted.
Finish = Callable[[SceneGraph, bool], SceneGraph]
# For a format that keeps masks in other files: where a stored record's are, or should be.
MaskFile = Callable[[SceneGraph], Path | None]
NO_MASK = "it has no mask, and this config needs masks"
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm")
# Above 1, because a detector's fractions may pass the image's edge.
MAX_FRACTION = 1.5


class _Names(msgspec.Struct, gc=False):
    image_id: str | int | None = None
    file_name: str | None = None


_GRAPH = msgspec.msgpack.Decoder(SceneGraph)
_NAMES = msgspec.msgpack.Decoder(_Names)


class Pictures:
    """The folders in which a data set's images may lie, the usual one first."""

    def __init__(self, *folders: Path) -> None:
        # Strings, because pathlib would take most of the time of finding 100,000 images.
        self.folders = [f"{folder}{os.sep}" for folder in folders if folder.is_dir()]
        self.usual = folders[0] if folders else Path()

    def find(self, name: str | None) -> str | None:
        """The path of an image, or None if there is no such file."""
        if not name:
            return None
        for folder in self.folders:
            path = name if os.path.isabs(name) else folder + name  # noqa: PTH117
            if os.path.isfile(path):  # noqa: PTH113
                return path
        return None

    def path(self, name: str) -> Path:
        """Where an image is or, if it is missing, where it should be."""
        return Path(self.find(name) or self.usual / name)

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        """The files whose suffix is not .jpg, which is what benchmarks have."""
        names = (name for folder in self.folders for name in os.listdir(folder))  # noqa: PTH208
        others = [n for n in names if n[-4:] != ".jpg" and n.lower().endswith(PICTURE_SUFFIXES)]
        return {name.rpartition(".")[0]: name for name in sorted(others)}

    def name_for(self, image_id: str | int, stated: str | None = None) -> str:
        """An image's file name: the one that the labels state, or else its id with a suffix."""
        if stated:
            return self.local_name(stated)
        if (name := str(image_id)).lower().endswith(PICTURE_SUFFIXES):
            return name
        other = self._by_stem.get(name)
        return other if other and not self.find(f"{name}.jpg") else f"{name}.jpg"

    def local_name(self, stated: str) -> str:
        """A relative path as it is. Of a URL or another machine's path, the longest end that
        names a file here, or else the last part."""
        name = stated.replace("\\", "/")
        if not re.match("/|[A-Za-z][A-Za-z0-9]*:/", name) or self.find(name):
            return name
        parts = (unquote(urlsplit(name).path) if "://" in name else name).strip("/").split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts) - 1))
        return next(filter(self.find, ends), parts[-1])


def fraction_fault(boxes: Iterable[Sequence[float]]) -> str | None:
    """Says so if an image's boxes are fractions of its size, where pixels are needed."""
    whole = True
    for box in boxes:
        if max(box) > MAX_FRACTION:
            return None
        whole = whole and not any(value % 1 for value in box)
    return None if whole else "its boxes are fractions of the image; give them in pixels"


class Annotations:
    """A sequence of checked records, as `mmsgg.formats.read` gives it.

    Records are kept as bytes, and indexing makes a fresh one. Python objects would take several
    times the memory, and their reference counts would copy it into every loader worker.

    Attributes:
        published: these are a benchmark's own files, and not a user's data in any layout.
        title: what to call these labels, such as "VG150 test" or "my-data train".
        listed: the vocabulary as the file's ids count it, placeholders included.
    """

    published, title = False, ""

    def __init__(
        self,
        vocabulary: Vocabulary,
        graphs: Iterable[SceneGraph],
        path: Path = Path(),
        pictures: Pictures | None = None,
        finish: Finish | None = None,
        mask_file: MaskFile | None = None,
    ) -> None:
        self.vocabulary = self.listed = vocabulary
        self.path = path
        self.pictures = pictures or Pictures()
        self._finish, self._mask_file = finish, mask_file
        self._pack(graphs)

    def _pack(self, graphs: Iterable[SceneGraph]) -> None:
        entity_ids = {name: i for i, name in enumerate(self.vocabulary.entities)}
        predicate_ids = {name: i for i, name in enumerate(self.vocabulary.predicates)}
        encode_into = msgspec.msgpack.Encoder().encode_into
        self._bytes = bytearray()
        labels, relations, ends = array("i"), array("i"), array("q", [0, 0, 0])
        for graph in graphs:
            encode_into(graph, self._bytes, -1)
            labels.fromlist([entity_ids[entity.label] for entity in graph.entities])
            for r in graph.relations:
                relations.fromlist([r.subject, r.object, predicate_ids[r.predicate]])
            ends.fromlist([len(self._bytes), len(labels), len(relations) // 3])
        self._labels = np.asarray(labels)
        self._relations = np.asarray(relations).reshape(-1, 3)
        self._byte_starts, self._entity_starts, self._relation_starts = np.reshape(ends, (-1, 3)).T
        self._rows = np.arange(len(self._byte_starts) - 1)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[SceneGraph]:
        return map(self.graph, range(len(self)))

    def __getitem__(self, index: int) -> SceneGraph:
        return self.graph(index)

    def _record(self, index: int) -> bytearray:
        row = self._rows[index]
        return self._bytes[self._byte_starts[row] : self._byte_starts[row + 1]]

    def graph(self, index: int, masks: bool = True) -> SceneGraph:
        """One record. Without `masks`, no mask file is opened and entities have no mask."""
        graph = _GRAPH.decode(self._record(index))
        if not masks:
            for entity in graph.entities:
                entity.mask = None
        try:
            return self._finish(graph, masks) if self._finish else graph
        except InputError as error:
            raise InputError(f"{self.path}: image {graph.key!r}: {error}") from error

    def key(self, index: int) -> str:
        """The `key` of a record, without building the record."""
        names = _NAMES.decode(self._record(index))
        return str(names.file_name if names.image_id is None else names.image_id)

    def file_name(self, index: int) -> str | None:
        return _NAMES.decode(self._record(index)).file_name

    def has_picture(self, index: int) -> bool:
        """Whether a record's image exists."""
        return self.pictures.find(self.file_name(index)) is not None

    def picture_path(self, index: int) -> Path:
        """Where a record's image is or, if it is missing, where it should be."""
        name = self.file_name(index)
        if not name:
            raise InputError(f"{self.path}: image {self.key(index)!r}: it has no file_name")
        return self.pictures.path(name)

    def mask_file(self, index: int) -> Path | None:
        """A record's panoptic PNG, if the format keeps masks in those."""
        return self._mask_file(_GRAPH.decode(self._record(index))) if self._mask_file else None

    def missing_mask(self, index: int) -> str | None:
        """Why a record cannot give each of its entities a mask. No mask is decoded."""
        if (path := self.mask_file(index)) and not path.is_file():
            return f"the panoptic PNG {path} is missing"
        graph = _GRAPH.decode(self._record(index))
        bare = [i for i, entity in enumerate(graph.entities) if entity.mask is None]
        return f"entity {bare[0]}: {NO_MASK}" if bare else None

    def subset(self, keep: np.ndarray) -> "Annotations":
        """The images that a boolean or an integer array picks, sharing this object's memory."""
        part = copy(self)
        part._rows = self._rows[keep]
        return part

    def _spans(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these images' entities or relations: its image, and its packed position."""
        first = starts[self._rows]
        sizes = starts[self._rows + 1] - first
        images = np.repeat(np.arange(len(self)), sizes)
        return images, np.arange(len(images)) + (first - sizes.cumsum() + sizes)[images]

    def relation_table(self) -> np.ndarray:
        """Each relation's image, subject position, object position and predicate: int [R, 4]."""
        images, positions = self._spans(self._relation_starts)
        return np.column_stack([images, self._relations[positions]])

    def triplets(self) -> np.ndarray:
        """Each relation's subject class, object class and predicate, as int [R, 3]."""
        table = self.relation_table()
        first = self._entity_starts[self._rows[table[:, 0]], None]
        return np.column_stack([self._labels[first + table[:, 1:3]], table[:, 3]])

    def entity_table(self) -> np.ndarray:
        """Each entity's image and class, as int [E, 2]."""
        images, positions = self._spans(self._entity_starts)
        return np.column_stack([images, self._labels[positions]])

    def entity_counts(self) -> np.ndarray:
        """The number of entities of each class, as int [C]."""
        return np.bincount(self.entity_table()[:, 1], minlength=len(self.vocabulary.entities))

    def predicate_counts(self) -> np.ndarray:
        """The number of relations of each predicate, as int [P]."""
        return np.bincount(self.relation_table()[:, 3], minlength=len(self.vocabulary.predicates))


def pair_ids(table: np.ndarray) -> np.ndarray:
    """Numbers the distinct (image, subject, object) of a relation table from 0, as int [R]."""
    keys = np.ravel_multi_index(tuple(table[:, :3].T), table[:, :3].max(0, initial=0) + 1)
    return np.unique(keys, return_inverse=True)[1]


def write_annotations(
    path: str | Path, vocabulary: Vocabulary, graphs: Iterable[SceneGraph]
) -> None:
    """Writes an annotation file, one image to a line. It appears whole or not at all."""
    lists = {"entity_classes": vocabulary.entities, "predicate_classes": vocabulary.predicates}
    if vocabulary.stuff:
        lists["stuff_classes"] = vocabulary.stuff
    with replacing(Path(path)) as partial, open_bytes(partial, "wb") as file:
        file.write(msgspec.json.encode(lists)[:-1] + b',\n"images":[')
        for position, graph in enumerate(graphs):
            file.write((b",\n" if position else b"\n") + msgspec.json.encode(graph))
        file.write(b"\n]}\n")
