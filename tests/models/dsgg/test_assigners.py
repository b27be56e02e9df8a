from itertools import permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.dsgg.assigners import (
    AnchoredAssigner,
    EntityAssigner,
    WorstPartnerAssigner,
)
from mmsgg.models.dsgg.edges import Edges
from tests.helpers.tiny import sample

QUERIES, ENTITIES, PREDICATES = 5, 3, 3
ALL_MATCHINGS = torch.tensor(list(permutations(range(QUERIES), ENTITIES)))
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def case(seed, entities=ENTITIES):
    torch.manual_seed(seed)
    present = torch.rand(entities, entities, PREDICATES) < 0.3
    present[range(entities), range(entities)] = False
    scores = torch.rand(QUERIES, QUERIES, PREDICATES, dtype=torch.float64)
    return torch.rand(entities, QUERIES, dtype=torch.float64), scores, present.nonzero()


def assign(assigner, entity, scores, edges):
    return assigner.assign([entity], scores[None], [sample("a", len(entity), edges.tolist())])[0]


def bound_of(assigner, entity, scores, edges):
    truth = Edges.of([sample("a", len(entity), edges.tolist())])
    return assigner.bound([entity], scores[None], truth)


def edge_cost(matchings, scores, edges):
    return -scores[matchings[:, edges[:, 0]], matchings[:, edges[:, 1]], edges[:, 2]].sum(1)


def linear_cost(matchings, table):
    return table[range(ENTITIES), matchings].sum(1)


@pytest.mark.parametrize("assigner", [WorstPartnerAssigner(), AnchoredAssigner()])
@seeded
@given(seed=st.integers(0, 10**6))
def test_the_bound_holds_for_every_matching_and_is_minimised(assigner, seed):
    entity, scores, edges = case(seed)
    bound = bound_of(assigner, entity, scores, edges)
    assert (
        linear_cost(ALL_MATCHINGS, bound) >= edge_cost(ALL_MATCHINGS, scores, edges) - 1e-9
    ).all()
    chosen = assign(assigner, entity, scores, edges)[None]
    best = linear_cost(ALL_MATCHINGS, entity + bound).min()
    assert linear_cost(chosen, entity + bound).item() == pytest.approx(best.item())


@seeded
@given(seed=st.integers(0, 10**6))
def test_the_anchored_bound_is_tight_and_never_worse_than_entity_matching(seed):
    entity, scores, edges = case(seed)
    anchor = solve(entity)[None]
    bound = bound_of(AnchoredAssigner(), entity, scores, edges)
    torch.testing.assert_close(linear_cost(anchor, bound), edge_cost(anchor, scores, edges))
    both = torch.cat([assign(AnchoredAssigner(), entity, scores, edges)[None], anchor])
    chosen, plain = linear_cost(both, entity) + edge_cost(both, scores, edges)
    assert chosen <= plain + 1e-9


def test_of_two_like_queries_the_one_with_the_edge_is_chosen():
    entity = torch.tensor([[0.0, 0.1, 9.0], [9.0, 9.0, 0.0]])
    scores, edges = torch.zeros(3, 3, 1), torch.tensor([[0, 1, 0]])
    scores[1, 2, 0] = 0.9
    assert assign(EntityAssigner(), entity, scores, edges).tolist() == [0, 2]
    assert assign(AnchoredAssigner(), entity, scores, edges).tolist() == [1, 2]


@pytest.mark.parametrize("assigner", [EntityAssigner(), WorstPartnerAssigner(), AnchoredAssigner()])
def test_entities_beyond_the_queries_stay_unmatched(assigner):
    match = assign(assigner, *case(0, entities=8))
    assert sorted(match.tolist()) == [UNMATCHED] * 3 + list(range(QUERIES))


@pytest.mark.parametrize("assigner", [WorstPartnerAssigner(), AnchoredAssigner()])
@seeded
@given(sizes=st.lists(st.integers(0, 7), min_size=1, max_size=4))
def test_a_batch_is_bounded_as_its_images_are_and_repeats_count_once(assigner, sizes):
    cases = [case(seed, size) for seed, size in enumerate(sizes)]
    costs, scores, edges = zip(*cases, strict=True)
    samples = [
        sample("a", size, each.tolist() * 2 + [(0, 0, 1)] * bool(size))
        for size, each in zip(sizes, edges, strict=True)
    ]
    torch.testing.assert_close(
        assigner.bound(costs, torch.stack(scores), Edges.of(samples)),
        torch.cat([bound_of(assigner, *each) for each in cases]),
    )
