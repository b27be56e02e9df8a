import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.decoder import GraphDecoder
from mmsgg.inference.selection import SelectingDecoder, Selection

VOCABULARY = Vocabulary(("man", "horse"), ("ride", "near"))


def select(scores, labels, overlaps, scale=1.0, weakest=0.9, floor=0.0, nested=False, **options):
    """The (subject, object, predicate) chosen from `scores` [N, N, P]. Entity 0 is the best."""
    count = len(labels)
    pairs, logits = np.indices((count, count)).reshape(2, -1).T, logit(scores.reshape(-1, 2))
    candidates = Relations(pairs=pairs, logits=logits, weights=np.full(count**2, scale))
    entities = Columns(labels=np.array(labels), scores=np.linspace(1, weakest, count))
    entities.extents = np.array([[0.0 if nested else i, 0, 1, 1] for i in range(count)])
    plain = GraphDecoder(rescoring=False, least_shown=floor)
    decoder = SelectingDecoder(plain, Selection(**options), VOCABULARY)
    chosen = decoder(candidates, entities, overlaps, np.ones(2))
    return np.column_stack([chosen.pairs, chosen.labels]).tolist()


@pytest.fixture
def rider():
    """A man found twice (0 and 1), on a horse (2) that has much the same box."""
    scores = np.full((3, 3, 2), 0.001)
    for triplet, score in {(0, 1, 1): 0.9, (1, 2, 0): 0.8, (0, 2, 1): 0.7, (2, 1, 1): 0.3}.items():
        scores[triplet] = score
    return scores, [0, 0, 1], np.full((3, 3), 0.6)


def test_duplicates_merge_and_their_relations_move(rider):
    assert select(*rider) == [[0, 2, 0], [2, 0, 1]]
    assert select(*rider, threshold=0.5) == [[0, 2, 0]]
    assert select(*rider, top_k=1, tidy=True) == [[0, 2, 0]]


def test_of_two_labels_for_one_thing_the_better_stays(rider):
    scores, overlaps = rider[0], np.eye(3)
    overlaps[0, 1] = overlaps[1, 0] = 0.9
    assert select(scores, [0, 1, 1], overlaps) == [[0, 2, 1]]
    assert select(scores, [0, 1, 1], overlaps, classes=["horse"]) == [[1, 2, 0], [2, 1, 1]]


def test_a_models_own_floor_holds_for_the_default_graph_alone(rider):
    assert select(*rider, floor=0.85) == []
    assert select(*rider, floor=0.85, threshold=0.5) == [[0, 2, 0]]


@pytest.mark.parametrize(
    ("iou", "nested", "subject"), [(0.3, True, 0), (0.3, False, 1), (0.2, True, 1)]
)
def test_a_large_part_of_an_entity_merges_with_it(rider, iou, nested, subject):
    overlaps = np.maximum(np.eye(3), iou)
    assert select(*rider[:2], overlaps, nested=nested, predicates=["ride"])[0] == [subject, 2, 0]


def test_no_relation_moves_to_a_label_that_was_dropped():
    scores, overlaps = np.full((4, 4, 2), 0.001), np.eye(4)
    scores[0, 2, 0] = 0.9
    overlaps[0, 1] = overlaps[1, 0] = 1
    overlaps[1, 2] = overlaps[2, 1] = 0.6
    assert select(scores, [0, 1, 1, 0], overlaps) == [[0, 2, 0]]


def test_top_k_alone_changes_nothing(rider):
    assert select(*rider, top_k=3) == [[0, 1, 1], [1, 2, 0], [0, 2, 1]]


def test_a_far_weaker_entity_is_left_out_of_the_default_graph_alone(rider):
    assert select(*rider, weakest=0.1) == []
    assert select(*rider, weakest=0.1, threshold=0.5) == [[0, 2, 0]]


def test_an_empty_mask_takes_no_place_in_the_list(rider):
    scores, labels, overlaps = rider
    overlaps[1] = overlaps[:, 1] = 0
    assert select(scores, labels, overlaps, top_k=1) == [[0, 2, 1]]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(1, 8))
def test_the_default_graph_does_not_depend_on_the_scale_of_scores(seed, count):
    rng = np.random.default_rng(seed)
    scores, overlaps = rng.random((count, count, 2)) ** 8, rng.random((count, count)) ** 2
    scene = scores, [i % 2 for i in range(count)], np.minimum(overlaps, overlaps.T)
    chosen = select(*scene)
    assert chosen == select(*scene, scale=2**-7)
    assert len({(s, o) for s, o, _ in chosen if s != o}) == len(chosen) <= 12
    used = {end for triplet in chosen for end in triplet[:2]}
    assert not any(scene[2][a, b] > 0.5 for a in used for b in used if a < b and (b - a) % 2 == 0)


def test_a_foal_stays_apart_from_the_mare_that_it_stands_before():
    scores, overlaps = np.full((2, 2, 2), 0.001), np.maximum(np.eye(2), 0.3)
    scores[1, 0, 1] = 0.4
    assert select(scores, [1, 1], overlaps, nested=True) == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("options", "cut"),
    [
        ({}, True),
        ({"top_k": 100}, True),
        ({"threshold": 0}, True),
        ({"top_k": 1000, "tidy": True}, True),
        ({"top_k": 1000, "threshold": 0.1}, True),
        ({"top_k": 1000, "classes": ["man"]}, True),
        ({"top_k": 1000}, False),
        ({"full": True}, False),
    ],
)
def test_a_list_that_would_score_below_the_model_is_marked(options, cut):
    assert SelectingDecoder(GraphDecoder(), Selection(**options), VOCABULARY).cut == cut
