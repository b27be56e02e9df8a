import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.structures import InstanceData

from mmsgg.graph import Vocabulary
from mmsgg.inference.selection import SelectingDecoder, Selection
from mmsgg.models.decoder import GraphDecoder
from mmsgg.models.structures import Candidates

VOCABULARY = Vocabulary(("man", "horse"), ("ride", "near"))


def select(scores, labels, overlaps, scale=1.0, weakest=0.9, floor=0.0, nested=False, **options):
    """The (subject, object, predicate) chosen from `scores` [N, N, P]. Entity 0 is the best."""
    count = len(labels)
    pairs = torch.cartesian_prod(torch.arange(count), torch.arange(count))
    candidates = Candidates(pairs, scores.flatten(0, 1).logit(), torch.full((count**2,), scale))
    entities = InstanceData(labels=torch.tensor(labels), scores=torch.linspace(1, weakest, count))
    entities.extents = torch.tensor([[0.0 if nested else i, 0, 1, 1] for i in range(count)])
    plain = GraphDecoder(rescoring=False, least_shown=floor)
    decoder = SelectingDecoder(plain, Selection(**options), VOCABULARY)
    chosen = decoder(candidates, entities, overlaps, torch.ones(2))
    return torch.column_stack([chosen.pairs, chosen.labels]).tolist()


@pytest.fixture
def rider():
    """A man found twice (0 and 1), on a horse (2) that has much the same box."""
    scores = torch.full((3, 3, 2), 0.001)
    for triplet, score in {(0, 1, 1): 0.9, (1, 2, 0): 0.8, (0, 2, 1): 0.7, (2, 1, 1): 0.3}.items():
        scores[triplet] = score
    return scores, [0, 0, 1], torch.full((3, 3), 0.6)


def test_duplicates_merge_and_their_relations_move(rider):
    assert select(*rider) == [[0, 2, 0], [2, 0, 1]]
    assert select(*rider, threshold=0.5) == [[0, 2, 0]]
    assert select(*rider, top_k=1, tidy=True) == [[0, 2, 0]]


def test_of_two_labels_for_one_thing_the_better_stays(rider):
    scores, overlaps = rider[0], torch.eye(3)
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
    overlaps = torch.full((3, 3), iou).fill_diagonal_(1)
    assert select(*rider[:2], overlaps, nested=nested, predicates=["ride"])[0] == [subject, 2, 0]


def test_no_relation_moves_to_a_label_that_was_dropped():
    scores, overlaps = torch.full((4, 4, 2), 0.001), torch.eye(4)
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
    generator = torch.Generator().manual_seed(seed)
    scores = torch.rand(count, count, 2, generator=generator) ** 8
    overlaps = torch.rand(count, count, generator=generator) ** 2
    scene = scores, [i % 2 for i in range(count)], torch.minimum(overlaps, overlaps.T)
    chosen = select(*scene)
    assert chosen == select(*scene, scale=2**-7)
    assert len({(s, o) for s, o, _ in chosen if s != o}) == len(chosen) <= 12
    used = {end for triplet in chosen for end in triplet[:2]}
    assert not any(scene[2][a, b] > 0.5 for a in used for b in used if a < b and (b - a) % 2 == 0)
