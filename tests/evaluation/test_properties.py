import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mmsgg.evaluation import PROTOCOLS, flat_scores
from mmsgg.evaluation.analyses import OUTCOMES
from tests.helpers.scenes import random_pairs, score

ALL = list(PROTOCOLS)


def for_random_data(test):
    return settings(derandomize=True, deadline=None, max_examples=20)(given(st.integers(0))(test))


@for_random_data
def test_the_order_of_images_and_of_relations_changes_nothing(seed):
    pairs, shuffle = random_pairs(seed), random.Random(seed).sample
    mixed = [(t, replace(p, relations=shuffle(p.relations, len(p.relations)))) for t, p in pairs]
    options = {"protocol": ALL, "entity_ap": True, "bootstrap": 2}
    assert score(*mixed[::-1], **options) == score(*pairs, **options)


@for_random_data
def test_ties_between_images_do_not_depend_on_their_order(seed):
    pairs = [
        (truth, replace(guess, relations=[replace(r, score=1) for r in guess.relations]))
        for truth, guess in random_pairs(seed)
    ]
    assert score(*pairs, protocol="oiv6") == score(*pairs[::-1], protocol="oiv6")


@for_random_data
def test_ground_truth_has_full_unconstrained_recall(seed):
    pairs = [(truth, truth) for truth, _ in random_pairs(seed)]
    scores = flat_scores(score(*pairs, protocol=ALL, entity_ap=True, panoptic_quality=True))
    for name in ("ngR@20", "psg/ngR@20", "psg-strict/ngR@20", "entity_AP", "PQ"):
        assert scores[name] == pytest.approx(100)


@for_random_data
def test_recall_never_falls_as_k_grows(seed):
    scores = flat_scores(score(*random_pairs(seed), protocol=ALL, phrase=True, seen=set()))
    for measure in [name.removesuffix("@20") for name in scores if name.endswith("@20")]:
        assert scores[f"{measure}@20"] <= scores[f"{measure}@50"] <= scores[f"{measure}@100"]


@for_random_data
def test_outcomes_add_up_and_agree_with_recall(seed):
    first = score(*random_pairs(seed), protocol=ALL, misses=True)
    for result in (first, *(first[name] for name in ALL[1:])):
        for k in ("@20", "@50", "@100"):
            assert sum(result["misses"][name][k] for name in OUTCOMES) == pytest.approx(100)
            assert result["misses"]["recalled"][k] == pytest.approx(result[f"R{k}"])
