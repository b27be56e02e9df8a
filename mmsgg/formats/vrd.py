"""Visual Relationship Detection (Lu et al., 2016)."""

from pathlib import Path

from msgspec import Struct

from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, read_images_by_id, read_json
from mmsgg.graph import Box, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures

NAME = "VRD"
_FILES = {
    split: (f"annotations_{split}.json", f"json_dataset/annotations_{split}.json")
    for split in base.SPLITS
}
MARKERS = tuple(name for names in _FILES.values() for name in names)


class _End(Struct, gc=False):
    category: int
    bbox: Box


class _Triplet(Struct, gc=False):
    subject: _End
    object: _End
    predicate: int


def split_files(folder: Path) -> dict[str, Path]:
    return base.existing(folder, _FILES)


def load(folder: Path, split: str) -> base.Split:
    path = split_files(folder)[split]
    classes, predicates = (
        read_json(base.require(path.parent, name, origin="VRD's json_dataset"), tuple[str, ...])
        for name in ("objects.json", "predicates.json")
    )
    images = read_images_by_id(path)
    decode = decoder(list[_Triplet])

    def parse(name: str) -> SceneGraph:
        found = base.DistinctEntities()

        def position(end: _End) -> int:
            y1, y2, x1, x2 = end.bbox
            return found.position(base.name_at(classes, end.category, "class"), (x1, y1, x2, y2))

        relations = [
            Relation(
                position(t.subject),
                position(t.object),
                base.name_at(predicates, t.predicate, "predicate"),
            )
            for t in decode(images[name])
        ]
        return SceneGraph(file_name=name, entities=found.entities(), relations=relations)

    photos = f"sg_{split}_images"
    pictures = Pictures(folder / photos, folder / "sg_dataset" / photos, folder / "images")
    records = base.parse_each(path, images, parse, str)
    return base.Split(path, Vocabulary(classes, predicates), records, pictures)
