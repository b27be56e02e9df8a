"""HICO-DET (Chao et al., 2018) and V-COCO (Gupta and Malik, 2015), whose subjects are people,
in the JSON files of the hicodet and vcoco repositories. V-COCO is also read as its authors give
it, where it refers to COCO's annotations."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import Raw, Struct, field

from mmsgg.errors import InputError
from mmsgg.formats import base, coco
from mmsgg.formats.json_files import decoder, raw_name, read_json
from mmsgg.graph import Box, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import Pictures

_PERSON = "person"


class _Pairs(Struct, gc=False):
    boxes_h: list[Box]
    boxes_o: list[Box]
    object: list[int]
    verb: list[int]


class _VCocoPairs(_Pairs, gc=False):
    object: list[int] = field(name="objects")
    verb: list[int] = field(name="actions")
    file_name: str


class _Lists(Struct):
    objects: tuple[str, ...]
    verbs: tuple[str, ...]

    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tuple(dict.fromkeys((*self.objects, _PERSON))), self.verbs)


class _Hico(_Lists):
    annotation: list[Raw]
    filenames: list[str]
    size: list[tuple[int, int]]


class _VCoco(_Lists):
    verbs: tuple[str, ...] = field(name="classes")
    annotations: list[Raw]


class _Action(Struct):
    """One verb, with a row for each person. `role_object_id` holds one role after another."""

    action_name: str
    role_name: list[str]
    image_id: list[int]
    ann_id: list[int]
    label: list[int]
    role_object_id: list[int]


def _graph(file_name: str, pairs: _Pairs, lists: _Lists, first_pixel: int) -> SceneGraph:
    columns: list[list] = [pairs.boxes_h, pairs.boxes_o, pairs.object, pairs.verb]
    if len(set(map(len, columns))) > 1:
        raise InputError("its lists of boxes, objects and verbs differ in length")
    found = base.DistinctEntities()

    def position(label: str, box: Box) -> int:
        x1, y1, x2, y2 = box
        return found.position(label, (x1 - first_pixel, y1 - first_pixel, x2, y2))

    relations = [
        Relation(
            position(_PERSON, human),
            position(base.name_at(lists.objects, label, "class"), thing),
            base.name_at(lists.verbs, verb, "verb"),
        )
        for human, thing, label, verb in zip(*columns, strict=True)
    ]
    return SceneGraph(file_name=file_name, entities=found.entities(), relations=relations)


def _pictures(folder: Path, roots: Iterable[str], names: Iterable[str]) -> Pictures:
    places = [folder / root / name for root in roots for name in names]
    return Pictures(*filter(Path.is_dir, places), folder / "images", folder)


def _load_hico(layout: base.Layout, split: str) -> base.Split:
    path = layout.files[split]
    file, decode = read_json(path, _Hico), decoder(_Pairs)
    if not len(file.annotation) == len(file.filenames) == len(file.size):
        raise InputError(f"{path}: annotation, filenames and size differ in length")

    def parse(row: int) -> SceneGraph:
        # The boxes come from MATLAB, whose pixels count from 1.
        graph = _graph(file.filenames[row], decode(file.annotation[row]), file, first_pixel=1)
        graph.width, graph.height = file.size[row]
        return graph

    records = base.parse_each(path, range(len(file.size)), parse, file.filenames.__getitem__)
    roots = "hico_20160224_det/images", "images", "."
    pictures = _pictures(layout.folder, roots, ("train2015", "test2015"))
    return base.Split(path, file.vocabulary(), records, pictures)


def _load_v_coco(layout: base.Layout, split: str) -> base.Split:
    path = layout.files[split]
    file, decode = read_json(path, _VCoco), decoder(_VCocoPairs)

    def parse(raw: Raw) -> SceneGraph:
        pairs = decode(raw)
        return _graph(pairs.file_name, pairs, file, first_pixel=0)

    records = base.parse_each(path, file.annotations, parse, lambda r: raw_name(r, "file_name"))
    return base.Split(path, file.vocabulary(), records, _coco_pictures(layout.folder))


def _coco_pictures(folder: Path) -> Pictures:
    roots = "mscoco2014", "images", "coco/images", "../coco/images", "."
    return _pictures(folder, roots, ("train2014", "val2014"))


def _load_actions(layout: base.Layout, split: str) -> base.Split:
    path, rows, predicates = layout.files[split], dict[str, list[coco.Row]](), []
    for action in read_json(path, list[_Action]):
        people, roles = len(action.ann_id), len(action.role_name)
        lengths = len(action.image_id), len(action.label), len(action.role_object_id)
        if lengths != (people, people, people * roles):
            raise InputError(f"{path}: the lists of {action.action_name!r} differ in length")
        for image in action.image_id:
            rows.setdefault(str(image), [])
        for number, role in enumerate(action.role_name[1:], 1):
            predicates.append(predicate := f"{action.action_name} {role}")
            objects = action.role_object_id[number * people : (number + 1) * people]
            columns = action.image_id, action.ann_id, objects, action.label
            for image, person, thing, holds in zip(*columns, strict=True):
                if holds and thing:  # 0 is an object that is not in the image.
                    rows[str(image)].append((person, thing, predicate))
    boxes = base.require(layout.folder, "instances_vcoco_all*.json", origin="V-COCO's own script")
    loaded = coco.with_relations(boxes, rows, tuple(predicates))
    return replace(loaded, path=path, pictures=_coco_pictures(layout.folder))


HICO_DET = base.Reader(
    "HICO-DET",
    _load_hico,
    [("object", "annotation boxes_h boxes_o filenames verbs")],
    is_published=base.sized((80, 116)),
)
V_COCO = base.Reader(
    "V-COCO",
    _load_v_coco,
    [("object", "annotations boxes_h boxes_o actions classes")],
    is_published=base.sized((80, 24)),
)
V_COCO_ACTIONS = base.Reader(
    "V-COCO",
    _load_actions,
    [("list", "action_name role_name role_object_id")],
    is_published=base.sized((80, 25)),
)
PPDM = base.refusing(
    "PPDM",
    ("list", "hoi_annotation"),
    "HICO-DET or V-COCO in PPDM's layout, which names no classes or verbs; use the "
    "instances_*.json files of fredzzhang/hicodet or fredzzhang/vcoco",
)
