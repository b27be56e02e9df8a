"""SGG-Benchmark's files: a folder per split, with pictures and a COCO file that has relations."""

from pathlib import Path

from msgspec import Raw, Struct

from mmsgg.errors import InputError
from mmsgg.formats import base, coco
from mmsgg.formats.json_files import decoder, read_json
from mmsgg.graph import Relation, Vocabulary
from mmsgg.graph.annotations import Pictures

NAME = "SGG-Benchmark"
_FOLDERS = {"train": ["train"], "val": ["val", "valid"], "test": ["test"]}
_FILES = {
    split: [f"{name}/_annotations.coco.json" for name in names] for split, names in _FOLDERS.items()
}
MARKERS = tuple(name for names in _FILES.values() for name in names)
FILTERS = base.RELATED_ONLY


class _Lists(coco.Categories):
    rel_categories: list[coco.Category | str]

    def predicates(self, path: Path) -> dict[int, str]:
        numbered = (
            coco.Category(number, entry) if isinstance(entry, str) else entry
            for number, entry in enumerate(self.rel_categories, 1)
        )
        return coco.names_by_id(path, numbered)


class _File(coco.File):
    rel_annotations: list[Raw]


class _Relation(Struct, gc=False):
    subject_id: coco.Id
    object_id: coco.Id
    predicate_id: int


def split_files(folder: Path) -> dict[str, Path]:
    return base.existing(folder, _FILES)


def load(folder: Path, split: str) -> base.Split:
    files = split_files(folder)
    lists = {path: read_json(path, _Lists) for path in files.values()}
    path = files[split]
    predicates = lists[path].predicates(path)
    file = read_json(path, _File)
    rows, decode = coco.by_image(path, file.rel_annotations), decoder(_Relation)

    def relations(key: str, annotations: list[coco.Annotation]) -> list[Relation]:
        positions = {str(annotation.id): i for i, annotation in enumerate(annotations)}
        if len(positions) != len(annotations):
            raise InputError("two of its annotations have the same id")
        return [
            Relation(
                base.look_up(positions, str(row.subject_id), "annotation of this image"),
                base.look_up(positions, str(row.object_id), "annotation of this image"),
                base.look_up(predicates, row.predicate_id, "predicate"),
            )
            for row in map(decode, rows.get(key, ()))
        ]

    vocabulary = Vocabulary(
        coco.joined(coco.names_by_id(where, each.categories) for where, each in lists.items()),
        coco.joined(each.predicates(where) for where, each in lists.items()),
    )
    records = coco.records(path, file, rows, relations)
    return base.Split(path, vocabulary, records, Pictures(path.parent))
