import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg import masks
from mmsgg.datasets import build_pipeline
from mmsgg.datasets.preview import unpack
from mmsgg.datasets.samplers import seeded
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary

NAMES = Vocabulary(tuple("abcdef"), ("on", "left of", "right of"))
FLIP = {"type": "SceneGraphFlip", "prob": 1}
MIRROR = {"on": "on", "left of": "right of", "right of": "left of"}


def run(transforms, cells, rows, seed=0, names=NAMES, ignored=()):
    """Entity i fills part of a grid's cell, has class i, and has the grey level 40 * (i + 1)."""
    picture, entities = np.zeros((96, 144, 3), np.uint8), []
    for i, cell in enumerate(cells):
        x, y, side = 48 * (cell % 3) + 4, 48 * (cell // 3) + 4, 16 + 4 * i
        picture[y : y + side, x : x + side] = 40 * (i + 1)
        mask = masks.encode(picture[..., 0] == 40 * (i + 1))
        entities.append(Entity(names.entities[i], (x, y, x + side, y + side), mask=mask))
    graph = SceneGraph(image_id=1, entities=entities, relations=[Relation(*row) for row in rows])
    load = [{"type": "LoadPicture"}, {"type": "LoadSceneGraph", "with_mask": True}]
    pipeline = build_pipeline([*load, *transforms, {"type": "PackSceneGraph"}])
    start = {"graph": graph, "vocabulary": names, "img": picture, "img_id": "1", "img_path": "1"}
    with seeded((seed,)):
        packed = pipeline(start | {"ignored_relations": ignored})
    return *unpack(packed, names), packed["data_samples"]


def triplets(graph):
    names = [entity.label for entity in graph.entities]
    return [(names[r.subject], names[r.object], r.predicate) for r in graph.relations]


STEPS = st.sampled_from(
    [
        FLIP,
        {"type": "SceneGraphCrop", "crop_size": (70, 60)},
        {"type": "SceneGraphCrop", "crop_size": (30, 30), "allow_negative_crop": True},
        {"type": "SceneGraphCrop", "crop_size": (80, 50), "recompute_bbox": True},
        {"type": "SceneGraphFilter", "min_gt_bbox_wh": (18, 18)},
        {"type": "RandomChoiceResize", "scales": [(150, 200), (200, 250)], "keep_ratio": True},
        {"type": "Pad", "size_divisor": 32},
    ]
)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(STEPS, max_size=5), st.lists(st.integers(0, 5), unique=True), st.integers(0, 999))
def test_any_chain_keeps_each_relation_between_the_same_objects(chain, cells, seed):
    rng = np.random.default_rng(seed)
    ends = rng.integers(len(cells), size=(8, 2)).tolist() if cells else []
    rows = [(s, o, NAMES.predicates[rng.integers(3)]) for s, o in ends]
    nested = [{"type": "RandomChoice", "transforms": [chain]}]
    picture, graph, sample = run(nested, cells, rows, seed, ignored={0, 3})

    left = {entity.label for entity in graph.entities}
    named = [
        ("abcdef"[s], "abcdef"[o], MIRROR[p] if chain.count(FLIP) % 2 else p) for s, o, p in rows
    ]
    kept = [i for i, (s, o, _) in enumerate(named) if {s, o} <= left]
    assert triplets(graph) == [named[i] for i in kept]
    assert sample.gt_relations.ignored.tolist() == [i in (0, 3) for i in kept]
    for entity in graph.entities:
        x1, y1, x2, y2 = entity.bbox
        # The edges of a sliver are all blur after a resize.
        if min(x2 - x1, y2 - y1) > 14:
            y, x = int((y1 + y2) / 2), int((x1 + x2) / 2)
            assert picture[y, x, 0] == 40 * ("abcdef".index(entity.label) + 1)
            assert masks.decode(entity.mask, *picture.shape[:2])[y, x]


def test_removing_the_first_entity_renumbers_the_relation_of_the_others():
    small = [{"type": "SceneGraphFilter", "min_gt_bbox_wh": (18, 18)}]
    graph = run(small, [0, 1, 2], [(0, 1, "on"), (2, 1, "on")])[1]
    assert graph.relations == [Relation(1, 0, "on")] and triplets(graph) == [("c", "b", "on")]


def test_a_crop_never_takes_the_last_entity_by_default():
    crop = [{"type": "SceneGraphCrop", "crop_size": (10, 10)}]
    assert all(run(crop, [5], [], seed)[1].entities for seed in range(10))


@pytest.mark.parametrize(
    "pair",
    [
        ("to the left of", "to the right of"),
        ("left_of", "right_of"),
        ("isLeftOf", "isRightOf"),
        ("在左边", "在右边"),
    ],
)
def test_a_flip_swaps_sides_and_two_restore_them(pair):
    names = Vocabulary(("left hand", "bright leftover", "right hand"), pair)
    once, twice = (run([FLIP] * n, [0, 1], [(0, 1, pair[0])], names=names)[1] for n in (1, 2))
    assert triplets(once) == [("right hand", "bright leftover", pair[1])]
    assert triplets(twice) == [("left hand", "bright leftover", pair[0])]
    assert (once.entities[0].bbox, twice.entities[0].bbox) == ((124, 4, 140, 20), (4, 4, 20, 20))


def test_a_side_without_a_twin_stops_the_flip_unless_one_is_given():
    names, rows = Vocabulary(("a", "b"), ("left of", "east of")), [(0, 1, "left of")]
    graph = run([FLIP], [0, 1], rows, names=names)[1]
    assert (graph.entities[0].bbox[0], graph.relations[0].predicate) == (4, "left of")
    graph = run([FLIP | {"swap": [names.predicates]}], [0, 1], rows, names=names)[1]
    assert (graph.entities[0].bbox[0], graph.relations[0].predicate) == (124, "east of")
    with pytest.raises(InputError, match="did you mean 'east of'"):
        run([FLIP | {"swap": [("left of", "east off")]}], [0, 1], rows, names=names)


@pytest.mark.parametrize(
    "stock",
    [
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "RandomCrop", "crop_size": (9, 9)},
        {"type": "FilterAnnotations"},
        {"type": "Mosaic"},
        {"type": "Rotate"},
        {"type": "RandomAffine"},
    ],
)
def test_a_stock_transform_that_breaks_relations_is_refused_at_any_depth(stock):
    inner = {"type": "RandomApply", "transforms": [stock]}
    for step in (stock, {"type": "RandomChoice", "transforms": [[], [inner]]}):
        with pytest.raises(InputError, match=f"{stock['type']} could leave relations"):
            build_pipeline([step])


def test_resizing_before_the_boxes_are_loaded_is_refused():
    with pytest.raises(InputError, match="Resize must come after LoadSceneGraph"):
        build_pipeline([{"type": "Resize", "scale": (9, 9)}, {"type": "LoadSceneGraph"}])
