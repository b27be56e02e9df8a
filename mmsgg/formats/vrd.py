"""Visual Relationship Detection (Lu et al., 2016)."""

from msgspec import Struct

from mmsgg.formats import base
from mmsgg.formats.json_files import decoder, read_images_by_id, read_json
from mmsgg.graph import Box, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures


class _End(Struct, gc=False):
    category: int
    bbox: Box


class _Triplet(Struct, gc=False):
    subject: _End
    object: _End
    predicate: int


def _load(layout: base.Layout, split: str) -> base.Split:
    path, folder = layout.files[split], layout.folder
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

    photos = [f"sg_{name}_images" for name in ([split] if split in base.SPLITS else base.SPLITS)]
    places = [*photos, *(f"sg_dataset/{name}" for name in photos), "images", "."]
    pictures = Pictures(*(folder / place for place in places))
    records = base.parse_each(path, images, parse, str)
    return base.Split(path, Vocabulary(classes, predicates), records, pictures)


VRD = base.Reader(
    "VRD",
    _load,
    [("object", "subject object predicate category bbox")],
    [f"{place}annotations_{s}.json" for s in base.SPLITS for place in ("", "json_dataset/")],
    is_published=base.sized((100, 70)),
)
