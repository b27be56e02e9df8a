import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.structures import InstanceData

from mmsgg.models import Candidates, decoder
from mmsgg.models.decoder import GraphDecoder

seeded = settings(derandomize=True, deadline=None, max_examples=25)


def dense(count, predicates, seed=0):
    torch.manual_seed(seed)
    pairs = torch.cartesian_prod(torch.arange(count), torch.arange(count))
    candidates = Candidates(pairs, torch.randn(len(pairs), predicates), torch.rand(len(pairs)))
    return candidates, InstanceData(labels=torch.zeros(count).long(), scores=torch.rand(count))


def decode(candidates, entities, overlaps=None, counts=None, **options):
    overlaps = torch.eye(len(entities)) if overlaps is None else overlaps
    counts = torch.ones(candidates.logits.shape[1]) if counts is None else counts
    result = GraphDecoder(**options)(candidates, entities, overlaps, counts)
    rows = torch.column_stack([result.pairs, result.labels]).tolist()
    return dict(zip(map(tuple, rows), result.scores.tolist(), strict=True))


def every_triplet(candidates, entities):
    scores = {
        (s, o, p): (logit.sigmoid() * weight * entities.scores[s] * entities.scores[o]).item()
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
@given(st.integers(0, 10**6), st.sampled_from([7, 512]))
def test_nms_equals_the_greedy_loop(seed, block):
    torch.manual_seed(seed)
    twins = torch.rand(8, 8) < 0.2
    twins = (twins | twins.T).fill_diagonal_(True)
    triplets = torch.column_stack([torch.randint(8, (60, 2)), torch.randint(2, (60,))])
    rows, kept = triplets.tolist(), []
    for index, (s, o, p) in enumerate(rows):
        if not any(twins[s, rows[k][0]] and twins[o, rows[k][1]] and p == rows[k][2] for k in kept):
            kept.append(index)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "NMS_BLOCK", block)
        assert decoder.triplet_nms(triplets, twins).tolist() == kept


def test_nms_needs_equal_labels_as_well_as_overlap():
    candidates = Candidates(torch.tensor([[0, 2], [1, 2]]), torch.zeros(2, 1), torch.ones(2))
    entities = InstanceData(labels=torch.tensor([0, 0, 1]), scores=torch.tensor([0.9, 0.8, 1.0]))
    overlaps = torch.tensor([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]])
    assert list(decode(candidates, entities, overlaps)) == [(0, 2, 0)]
    assert len(decode(candidates, entities, overlaps, nms_iou=0.7)) == 2
    assert len(decode(candidates, entities, overlaps, nms_iou=None)) == 2
    entities.labels = torch.tensor([0, 2, 1])
    assert len(decode(candidates, entities, overlaps)) == 2


def test_duplicate_entities_do_not_leave_the_list_short():
    candidates, entities = dense(30, 3)
    entities.scores = torch.cat([torch.ones(20), torch.full((10,), 1e-3)])
    overlaps = torch.eye(30)
    overlaps[:20, :20] = 1
    result = decode(candidates, entities, overlaps, max_triplets=10, max_pairs=10)
    assert len({triplet[:2] for triplet in result}) >= 10


def test_entity_scores_count_to_the_given_power():
    candidates = Candidates(torch.tensor([[0, 1]]), torch.zeros(1, 1), torch.ones(1))
    entities = InstanceData(labels=torch.arange(2), scores=torch.tensor([0.25, 0.04]))
    assert decode(candidates, entities, entity_power=0.5) == pytest.approx({(0, 1, 0): 0.05})


def test_logit_adjustment_favours_rare_predicates():
    candidates = Candidates(
        torch.tensor([[0, 1]]), torch.tensor([[0.0, -0.5, -9.0]]), torch.ones(1)
    )
    entities = InstanceData(labels=torch.arange(2), scores=torch.full((2,), 0.5))
    options = {"counts": torch.tensor([98.0, 1.0, 0.0]), "rescoring": False}
    assert [p for *_, p in decode(candidates, entities, **options)] == [0, 1, 2]
    adjusted = decode(candidates, entities, logit_adjust_tau=0.15, **options)
    assert [p for *_, p in adjusted] == [1, 0, 2]
    expected = (-0.5 - 0.15 * torch.tensor(0.01).log()).sigmoid().item()
    assert adjusted[0, 1, 1] == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_entities_give_no_triplet(count):
    assert decode(*dense(count, 3)) == {}
