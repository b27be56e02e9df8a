from collections import Counter

import numpy as np
import pytest

from mmsgg import formats, masks
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.datasets.synthetic.relations import find_relations
from mmsgg.datasets.synthetic.scenes import SIZE, VOCABULARY, generate_scene
from mmsgg.evaluation.baseline import FrequencyBaseline
from mmsgg.graph import Entity, Relation, SceneGraph


@pytest.fixture(scope="module")
def scenes():
    return [generate_scene(np.random.default_rng(seed), str(seed)) for seed in range(300)]


def test_scenes_are_skewed_and_sparse_as_real_data_is(scenes):
    graphs = [graph for _, graph in scenes]
    assert {len(graph.entities) for graph in graphs} == {3, 4, 5, 6}
    assert {e.label for graph in graphs for e in graph.entities} == set(VOCABULARY.entities)
    counts = Counter(r.predicate for graph in graphs for r in graph.relations)
    assert set(counts) == set(VOCABULARY.predicates)
    assert min(counts.values()) <= max(counts.values()) / 10
    pairs = Counter((g.key, r.subject, r.object) for g in graphs for r in g.relations)
    possible = sum(len(graph.entities) * (len(graph.entities) - 1) for graph in graphs)
    assert len(pairs) < 0.8 * possible
    assert set(pairs.values()) == {1, 2}


def test_look_alike_scenes_have_one_class_each():
    graphs = [generate_scene(np.random.default_rng(n), "a", look_alike=True)[1] for n in range(99)]
    classes = [{entity.label for entity in graph.entities} for graph in graphs]
    assert set(map(len, classes)) == {1} and set().union(*classes) == set(VOCABULARY.entities)


def test_masks_are_the_visible_pixels_and_boxes_enclose_them(scenes):
    for picture, graph in scenes[:40]:
        pixels = [masks.decode(entity.mask, SIZE, SIZE) for entity in graph.entities]
        assert np.sum(pixels, axis=0).max() == 1
        for entity, mask in zip(graph.entities, pixels, strict=True):
            assert len(np.unique(picture[mask], axis=0)) == 1
            ys, xs = mask.nonzero()
            assert entity.bbox == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


@pytest.mark.parametrize(
    ("second", "forward", "backward"),
    [
        ((60, 20, 100, 60), ["left of"], ["right of"]),
        ((10, 70, 50, 110), ["above"], ["below"]),
        ((10, 50, 50, 90), ["on"], ["below"]),
        ((20, 20, 40, 40), ["contains"], ["inside"]),
        ((30, 30, 70, 70), ["overlaps"], ["overlaps"]),
        ((60, 20, 80, 40), ["left of", "larger than"], ["right of"]),
        ((60, 60, 100, 100), [], []),
    ],
)
def test_predicates_follow_from_the_boxes(second, forward, backward):
    expected = [Relation(0, 1, p) for p in forward] + [Relation(1, 0, p) for p in backward]
    assert find_relations([(10, 10, 50, 50), second]) == expected


def test_a_scene_depends_only_on_its_seed_split_and_index(tmp_path):
    write_scenes(tmp_path / "a", 2, 2, 1)
    write_scenes(tmp_path / "b", 3, 2, 1)
    write_scenes(tmp_path / "c", 2, 2, 1, seed=1)
    a, b, c = (list(formats.read(tmp_path / name, "val")) for name in "abc")
    assert a == b != c
    assert a[0].entities != formats.read(tmp_path / "a", "train")[0].entities


def test_the_baseline_guesses_each_label_pairs_commonest_predicate():
    entities = [Entity("cup", (0, 0, 5, 5)), Entity("table", (0, 5, 9, 9))]
    relations = [Relation(0, 1, name) for name in ("on", "near", "on", "on")]
    graph = SceneGraph(entities=entities, relations=relations)
    assert FrequencyBaseline([graph]).predict(graph).relations == [Relation(0, 1, "on", 0.75)]
