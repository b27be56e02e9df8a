"""RelTR's and EGTR's files: a COCO file per split, and the relations of all in rel.json."""

from pathlib import Path

from msgspec import Raw

from mmsgg.errors import InputError
from mmsgg.formats import base, coco
from mmsgg.formats.json_files import decoder, read_json
from mmsgg.graph import Relation, Vocabulary
from mmsgg.graph.annotations import Pictures
from mmsgg.graph.files import BAD_JSON

NAME = "RelTR"
MARKERS = ("rel.json",)
FILTERS = base.RELATED_ONLY


def split_files(folder: Path) -> dict[str, Path]:
    base.require(folder, *(f"{split}.json" for split in base.SPLITS))
    return base.existing(folder, {split: [f"{split}.json"] for split in base.SPLITS})


def load(folder: Path, split: str) -> base.Split:
    files, shared = split_files(folder), folder / "rel.json"
    parts = read_json(shared, dict[str, Raw])
    try:
        names = decoder(list[str])(parts["rel_categories"])
        triplets = decoder(dict[str, Raw])(parts[split])
    except (KeyError, *BAD_JSON) as error:
        raise InputError(f"{shared}: it needs 'rel_categories' and {split!r} ({error})") from error
    predicates = coco.names_by_id(shared, (coco.Category(i, name) for i, name in enumerate(names)))
    decode = decoder(list[tuple[int, int, int]])

    def relations(key: str, annotations: list[coco.Annotation]) -> list[Relation]:
        # The ends are positions among all of the image's annotations, crowds included.
        try:
            rows = decode(triplets.get(key, b"[]"))
        except BAD_JSON as error:
            raise InputError(f"its triplets in {shared.name}: {error}") from error
        return [Relation(s, o, base.look_up(predicates, p, "predicate")) for s, o, p in rows]

    tables = [
        coco.names_by_id(file, read_json(file, coco.Categories).categories)
        for file in files.values()
    ]
    vocabulary = Vocabulary(coco.joined(tables), tuple(predicates.values()))
    path = files[split]
    records = coco.records(path, read_json(path, coco.File), triplets, relations)
    return base.Split(path, vocabulary, records, Pictures(folder / "images"))
