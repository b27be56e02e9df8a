"""Each rule of each protocol on an example small enough to work out on paper."""

import json
import re

import pytest

from mmsgg.errors import InputError
from mmsgg.evaluation import Options, flat_scores, format_result, relation_hits
from mmsgg.graph import Entity, Vocabulary
from tests.helpers.scenes import CAT, DOG, VOCABULARY, entity, graph, random_pairs, score

TRUTH = graph([CAT, DOG], (0, 1, "on"))
RIGHT = graph([CAT, DOG], (0, 1, "on", 0.5))
SECOND_GUESS = graph([CAT, DOG], (0, 1, "on", 0.5), (0, 1, "near", 0.9))


@pytest.mark.parametrize("protocol", ["vg", "psg", "psg-strict"])
def test_a_second_guess_counts_only_without_the_constraint(protocol):
    result = score((TRUTH, SECOND_GUESS), protocol=protocol)
    assert (result["protocol"], result["R@20"], result["ngR@20"]) == (protocol, 0, 100)


def test_tied_relations_keep_their_order_in_the_line():
    tied = [(0, 1, "on", 0.5), *[(0, 1, "near", 0.5)] * 40]
    assert score((TRUTH, graph([CAT, DOG], *tied)))["R@20"] == 100
    last = score((TRUTH, graph([CAT, DOG], *tied[::-1])))
    assert (last["R@100"], last["ngR@20"], last["ngR@50"]) == (0, 0, 100)


def test_pairs_stay_distinct_among_many_entities():
    # With 512 entities, pairs (128, 1) and (0, 1) are equal in 16 bits.
    many = graph([CAT] + [DOG] * 511, (0, 1, "near", 0.9), (128, 1, "on", 0.8), (0, 1, "on", 0.7))
    assert score((TRUTH, many))["R@20"] == 0


def test_box_iou_counts_the_last_pixel_and_only_ap_is_strict():
    truth = graph([Entity("cat", (0, 0, 9, 9)), DOG], (0, 1, "on"))
    half = graph([Entity("cat", (0, 0, 4, 9)), DOG], (0, 1, "on", 1))
    result = score((truth, half), protocol=["vg", "oiv6"])
    assert (result["R@20"], result["oiv6"]["R@20"], result["oiv6"]["wmAP_rel"]) == (100, 100, 0)


def test_half_a_mask_is_too_little_only_for_the_strict_protocol():
    half = graph([entity("cat", (0, 0, 5, 10)), DOG], (0, 1, "on", 1))
    scores = flat_scores(score((TRUTH, half), protocol=["psg", "psg-strict"]))
    assert (scores["R@20"], scores["psg-strict/R@20"]) == (100, 0)


def test_a_duplicate_mask_buys_a_second_guess_only_under_psg():
    twice = graph([CAT, DOG, CAT], (0, 1, "near", 0.9), (2, 1, "on", 0.5))
    result = score((TRUTH, twice), protocol=["psg", "psg-strict"])
    assert (result["R@20"], result["psg-strict"]["ngR@20"]) == (100, 0)


@pytest.mark.parametrize(("protocol", "recall"), [("vg", 200 / 3), ("psg", 50)])
def test_repeated_true_triplets_count_once_only_under_psg(protocol, recall):
    truth = graph([CAT, DOG], (0, 1, "on"), (0, 1, "on"), (1, 0, "under"))
    assert score((truth, RIGHT), protocol=protocol)["R@20"] == pytest.approx(recall)


@pytest.mark.parametrize("protocol", ["vg", "oiv6", "psg", "psg-strict"])
def test_silence_scores_zero_and_images_without_truth_do_not_count(protocol):
    silent = graph([CAT, DOG], (0, 1, "on"), key="b"), graph([])
    result = score((TRUTH, RIGHT), silent, (graph([], key="c"), RIGHT), protocol=protocol)
    assert (result["R@20"], result["mR@20"]) == pytest.approx((50, 50 / 3))


@pytest.mark.parametrize("protocol", ["vg", "oiv6", "psg", "psg-strict"])
def test_every_measure_survives_an_empty_image(protocol):
    extras = dict.fromkeys(["entity_ap", "panoptic_quality", "analyses", "misses"], True)
    result = score(
        (graph([]), graph([])),
        protocol=[protocol, "vg"],
        seen={},
        phrase=True,
        bootstrap=2,
        **extras,
    )
    assert set(flat_scores(result).values()) == {0}


def test_pooled_recall_has_its_own_name():
    nine = graph([CAT, DOG], *[(1, 0, "under")] * 9, key="b")
    result = score((TRUTH, RIGHT), (nine, graph([])), protocol="oiv6")
    assert (result["R@50"], result["microR@50"]) == (50, 10)


def test_open_images_ap_has_no_second_choice():
    truth = graph([CAT, DOG], (0, 1, "on"), (0, 1, "on"))
    guesses = graph([CAT, DOG, CAT], (1, 0, "on", 0.9), (0, 1, "on", 0.8), (2, 1, "on", 0.7))
    assert score((truth, guesses), protocol="oiv6")["per_predicate"]["on"]["AP_rel"] == 25


@pytest.mark.parametrize("protocol", ["vg", "psg"])
def test_a_phrase_needs_only_the_region_around_both(protocol):
    swapped = graph([entity("cat", DOG.bbox), entity("dog", CAT.bbox)], (0, 1, "on", 1))
    result = score((TRUTH, swapped), protocol=protocol, phrase=True)
    assert (result["R@20"], result["phrR@20"]) == (0, 100)
    assert score((TRUTH, SECOND_GUESS), protocol=protocol, phrase=True)["phrR@20"] == 0


def test_zero_shot_recall_counts_only_unseen_triplets():
    pair = graph([CAT, DOG], (0, 1, "on"), (1, 0, "under")), RIGHT
    on, under = ("cat", "on", "dog"), ("dog", "under", "cat")
    assert score(pair, seen={under})["zR@20"] == 100
    assert score(pair, seen={on})["zR@20"] == 0
    assert score(pair, seen={on}, unseen={on})["zR@20"] == 100
    nothing_new = score(pair, seen={on, under})
    assert nothing_new["unseen_triplets"] == 0 and "zR@20" not in nothing_new


def test_training_counts_group_an_unknown_vocabulary_as_vg_is_grouped():
    names = ("on", *(f"p{i}" for i in range(49)))
    seen = {("cat", name, "dog"): 100 - i for i, name in enumerate(names)}
    result = score((TRUTH, RIGHT), vocabulary=Vocabulary(("cat", "dog"), names), seen=seen)
    groups = [row["group"] for row in result["per_predicate"].values()]
    assert groups == ["head"] * 7 + ["body"] * 21 + ["tail"] * 22
    assert result["head_mR@100"] == pytest.approx(100 / 7)


def test_hits_are_positions_in_the_records():
    truth = graph([CAT, DOG], (1, 0, "under"), (0, 1, "on"))
    assert relation_hits(truth, SECOND_GUESS) == [(0, 1)]
    assert relation_hits(truth, SECOND_GUESS, k=20) == []


@pytest.mark.parametrize(
    "options",
    [{"protocol": "coco"}, {"protocol": []}, {"task": "all"}, {"bootstrap": -1}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Options(**options)


@pytest.mark.parametrize("protocol", ["vg", "oiv6", "psg", "psg-strict"])
def test_an_absent_predicate_counts_as_zero_and_every_score_is_a_finite_percentage(protocol):
    pairs = [(graph([CAT, DOG], (0, 1, "on"), (1, 0, "under"), key=key),) * 2 for key in "abc"]
    for relation in (r for truth, _ in pairs for r in truth.relations):
        relation.score = 1.0
    extras = dict.fromkeys(["entity_ap", "panoptic_quality", "analyses", "misses"], True)
    result = score(*pairs, protocol=[protocol, "vg"], seen={}, phrase=True, bootstrap=2, **extras)
    json.dumps(result, allow_nan=False)
    assert (result["R@20"], result["mR@20"]) == pytest.approx((100, 200 / 3))
    assert all(0 <= value <= 100 + 1e-9 for value in flat_scores(result).values())
    assert re.search(rf"^Protocol {protocol},.* percent.*\nR +100.00", format_result(result), re.S)


def test_the_order_of_the_class_lists_changes_no_score():
    pairs, turned = (
        random_pairs(0),
        Vocabulary(VOCABULARY.entities[::-1], VOCABULARY.predicates[::-1]),
    )
    scores = [flat_scores(score(*pairs, vocabulary=names)) for names in (VOCABULARY, turned)]
    assert scores[0] == pytest.approx(scores[1]) and scores[0]["mR@20"] > 0
