import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.errors import InputError
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference import decoder
from mmsgg.inference.decoder import GraphDecoder, sigmoid

seeded = settings(derandomize=True, deadline=None, max_examples=25)


def dense(count, predicates, seed=0):
    rng, pairs = np.random.default_rng(seed), np.indices((count, count)).reshape(2, -1).T
    logits, weights = rng.normal(size=(len(pairs), predicates)), rng.random(len(pairs))
    entities = Columns(labels=np.zeros(count, int), scores=rng.random(count))
    return Relations(pairs=pairs, logits=logits, weights=weights), entities


def proposed(pairs, logits):
    return Relations(pairs=np.array(pairs), logits=np.array(logits), weights=np.ones(len(pairs)))


def decode(candidates, entities, overlaps=None, counts=None, **options):
    overlaps = np.eye(len(entities)) if overlaps is None else overlaps
    counts = np.ones(candidates.logits.shape[1]) if counts is None else counts
    result = GraphDecoder(**options)(candidates, entities, overlaps, counts)
    rows = np.c_[result.pairs, result.labels].tolist()
    return dict(zip(map(tuple, rows), result.scores.tolist(), strict=True))


def every_triplet(candidates, entities):
    scores = {
        (s, o, p): (sigmoid(logit) * weight * entities.scores[s] * entities.scores[o]).item()
        for (s, o), logits, weight in zip(
            candidates.pairs.tolist(), candidates.logits, candidates.weights, strict=True
        )
        for p, logit in enumerate(logits)
        if s != o
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


@seeded
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(0, 12))
def test_it_emits_the_best_triplets_with_the_best_pairs(seed, max_triplets, max_pairs):
    candidates, entities = dense(6, 4, seed)
    ranked = every_triplet(candidates, entities)
    leaders = {}
    for triplet in ranked:
        leaders.setdefault(triplet[:2], triplet)
    wanted = {*list(ranked)[:max_triplets], *list(leaders.values())[:max_pairs]}
    result = decode(candidates, entities, max_triplets=max_triplets, max_pairs=max_pairs)
    assert list(result) == [triplet for triplet in ranked if triplet in wanted]
    assert result == pytest.approx({triplet: ranked[triplet] for triplet in wanted})


@seeded
@given(st.integers(0, 10**6), st.sampled_from([8, 70]))
def test_nms_equals_the_greedy_loop(seed, count):
    rng = np.random.default_rng(seed)
    twins = rng.random((count, count)) < 0.2
    twins |= twins.T | np.eye(count, dtype=bool)
    triplets = np.c_[rng.integers(count, size=(60, 2)), rng.integers(2, size=60)]
    rows, kept = triplets.tolist(), []
    for index, (s, o, p) in enumerate(rows):
        if not any(twins[s, rows[k][0]] and twins[o, rows[k][1]] and p == rows[k][2] for k in kept):
            kept.append(index)
    assert decoder.triplet_nms(triplets[:, :2], triplets[:, 2], twins).tolist() == kept


def test_nms_needs_equal_labels_as_well_as_overlap():
    candidates = proposed([[0, 2], [1, 2]], [[0.0], [0.0]])
    entities = Columns(labels=np.array([0, 0, 1]), scores=np.array([0.9, 0.8, 1.0]))
    overlaps = np.array([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]])
    assert list(decode(candidates, entities, overlaps)) == [(0, 2, 0)]
    assert len(decode(candidates, entities, overlaps, nms_iou=0.7)) == 2
    assert len(decode(candidates, entities, overlaps, nms_iou=None)) == 2
    entities.labels = np.array([0, 2, 1])
    assert len(decode(candidates, entities, overlaps)) == 2


def test_duplicate_entities_do_not_leave_the_list_short():
    candidates, entities = dense(30, 3)
    entities.scores = np.concatenate([np.ones(20), np.full((10,), 1e-3)])
    overlaps = np.eye(30)
    overlaps[:20, :20] = 1
    result = decode(candidates, entities, overlaps, max_triplets=10, max_pairs=10)
    assert len({triplet[:2] for triplet in result}) >= 10


def test_entity_scores_count_to_the_given_power():
    candidates = proposed([[0, 1]], [[0.0]])
    entities = Columns(labels=np.arange(2), scores=np.array([0.25, 0.04]))
    assert decode(candidates, entities, entity_power=0.5) == pytest.approx({(0, 1, 0): 0.05})


def test_logit_adjustment_favours_rare_predicates():
    candidates = proposed([[0, 1]], [[0.0, -0.5, -9.0]])
    entities = Columns(labels=np.arange(2), scores=np.full((2,), 0.5))
    options = {"counts": np.array([98.0, 1.0, 0.0]), "rescoring": False}
    assert [p for *_, p in decode(candidates, entities, **options)] == [0, 1, 2]
    adjusted = decode(candidates, entities, logit_adjust_tau=0.15, **options)
    assert [p for *_, p in adjusted] == [1, 0, 2]
    expected = sigmoid(-0.5 - 0.15 * np.log(0.01))
    assert adjusted[0, 1, 1] == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_entities_give_no_triplet(count):
    assert decode(*dense(count, 3)) == {}


def test_collapsed_queries_give_nms_a_bounded_list(monkeypatch):
    lengths, nms = [], decoder.triplet_nms
    monkeypatch.setattr(decoder, "triplet_nms", lambda *a: lengths.append(len(a[0])) or nms(*a))
    result = decode(*dense(100, 50), np.ones((100, 100)))
    assert 40 < len(result) == len({predicate for *_, predicate in result})
    assert sum(lengths) < 2 * decoder.MAX_POOL


@pytest.mark.parametrize("options", [{"max_triplets": 1.5}, {"nms_iou": "0.5"}, {"max_pairs": -1}])
def test_a_setting_that_is_no_fitting_number_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        GraphDecoder(**options)
