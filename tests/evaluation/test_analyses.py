import json

import numpy as np
import pytest
from msgspec.structs import replace

from mmsgg.errors import InputError
from mmsgg.evaluation import Evaluator, Options, groups
from mmsgg.graph import Annotations, Entity
from tests.helpers.scenes import CAT, DOG, VOCABULARY, entity, graph, random_pairs, score

TRUTH = graph([CAT, DOG], (0, 1, "on"))
RIGHT = graph([CAT, DOG], (0, 1, "on", 0.5))
CROWDED = [(i, i, "near", 0.9) for i in range(30)]


@pytest.mark.parametrize(
    ("outcome", "prediction"),
    [
        ("entity not found", graph([CAT], (0, 0, "on", 1))),
        ("wrong label", graph([CAT, entity("sky", DOG.bbox)], (0, 1, "on", 1))),
        ("pair not proposed", graph([CAT, DOG], (1, 0, "on", 1))),
        ("wrong predicate", graph([CAT, DOG], (0, 1, "near", 1), (0, 1, "on", 0.5))),
        ("ranked too low", graph([CAT, DOG] * 15, *CROWDED, (0, 1, "on", 0.5))),
        ("recalled", RIGHT),
    ],
)
@pytest.mark.parametrize("protocol", ["vg", "psg"])
def test_a_miss_is_the_first_step_that_fails(outcome, prediction, protocol):
    result = score((TRUTH, prediction), protocol=protocol, misses=True)
    assert result["misses"][outcome]["@20"] == 100


def test_recall_is_split_by_the_number_of_small_entities():
    entities = [Entity("cat", (0, 0, 64, 64)), Entity("dog", (0, 0, 63, 64))]
    truth = graph(entities, (0, 0, "on"), (0, 1, "on"), (1, 0, "on"))
    sizes = score((truth, graph(entities, (0, 1, "on", 1))), analyses=True)["recall_by_size"]
    found = {name: (row["count"], row["R@100"]) for name, row in sizes.items()}
    assert found == {"both large": (1, 0), "one small": (2, 50)}


def test_entity_recall_is_split_by_class_and_predicate_group():
    seen = {("cat", "on", "cat"): 900, ("dog", "near", "cat"): 5}
    result = score((TRUTH, graph([CAT])), seen=seen, analyses=True)
    assert result["entity_recall"] == {
        "head entities": {"head predicates": 100},
        "body entities": {"head predicates": 0},
    }


def test_subsets_hold_images_with_several_predicates_and_rare_predicates():
    several = graph([CAT, DOG], (0, 1, "on"), (0, 1, "near"), key="b")
    repeated = graph([CAT, DOG], (0, 1, "near"), (0, 1, "near"))
    seen = {("cat", "on", "dog"): 499, ("cat", "near", "dog"): 500}
    subsets = score((repeated, RIGHT), (several, RIGHT), seen=seen, analyses=True)["subsets"]
    assert (subsets["overlap"]["images"], subsets["overlap"]["R@20"]) == (1, 50)
    assert (subsets["rare"]["predicates"], subsets["rare"]["mR@20"]) == (2, 50)


def test_packed_annotations_give_the_same_training_counts():
    graphs = [truth for truth, _ in random_pairs(0)]
    assert groups.seen_triplets(Annotations(VOCABULARY, graphs)) == groups.seen_triplets(graphs)


def test_published_groups_agree_with_the_data_sets(real_data):
    vg, oiv6, psg = (
        json.loads((real_data / "vocabularies" / f"{name}.json").read_text())
        for name in ("vg150", "oiv6", "psg")
    )
    for data in (vg, oiv6):
        found = groups.predicate_groups(data["predicates"], None)
        for name, group in zip(data["predicates"], found, strict=True):
            assert name in data["bgnn_groups"][groups.GROUPS[group]]
    rare = [psg["predicate_counts_hilo"][name] < 500 for name in psg["predicates"]]
    assert groups.rare_predicates(psg["predicates"], None).tolist() == rare


def coin_records(evaluator, hit):
    return [
        evaluator.match(replace(TRUTH, image_id=i), RIGHT if hit(i) else graph([]))
        for i in range(100)
    ]


def test_the_interval_of_a_coin_is_binomial():
    evaluator = Evaluator(VOCABULARY, Options(bootstrap=600))
    interval = evaluator.result(coin_records(evaluator, lambda i: i < 50))["intervals"]["R@20"]
    assert interval == pytest.approx({"low": 40.2, "high": 59.8}, abs=1.5)


def test_pairing_shows_a_gain_that_separate_intervals_hide():
    evaluator = Evaluator(VOCABULARY, Options(bootstrap=200))
    better, worse = (coin_records(evaluator, lambda i, n=n: i < n) for n in (58, 50))
    result = evaluator.result(better, worse)
    gain = result["comparison"]["R@20"]
    assert result["intervals"]["R@20"]["low"] < gain["baseline"] == 50
    assert gain["difference"] == pytest.approx(8) and gain["low"] > 0 and gain["p"] < 0.05
    same = evaluator.result(worse, worse)["comparison"]["R@20"]
    assert (same["low"], same["high"], same["p"]) == (0, 0, 1)
    with pytest.raises(InputError, match="same images"):
        evaluator.result(better, worse[1:])


@pytest.mark.parametrize("protocol", ["vg", "oiv6"])
def test_weighting_an_image_equals_repeating_it(protocol):
    pairs, weights = random_pairs(0), [3, 0, 1, 2]
    evaluator = Evaluator(VOCABULARY, Options(protocol))
    scores = evaluator._scores([evaluator.match(*p)[0] for p in pairs], evaluator.protocols[0])
    copies = [pair for pair, weight in zip(pairs, weights, strict=True) for _ in range(weight)]
    repeated = score(*copies, protocol=protocol)
    for name, value in scores(np.array(weights, float)).items():
        assert value == pytest.approx(repeated[name])


def test_groups_and_means_are_also_given_without_the_graph_constraint():
    truth = graph([CAT, DOG], (0, 1, "on"), (0, 1, "under"))
    guess = graph([CAT, DOG], (0, 1, "on", 0.9), (0, 1, "under", 0.5))
    seen = {("cat", "on", "dog"): 9, ("cat", "near", "dog"): 5, ("cat", "under", "dog"): 1}
    result = score((truth, guess), seen=seen)
    assert (result["tail_mR@100"], result["tail_ngmR@100"]) == (0, 100)
    assert (result["nghR@20"], result["ngM@20"]) == pytest.approx((80, 250 / 3))
