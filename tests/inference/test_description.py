"""The rules of the built-in model's default graph, on made-up scores."""

import numpy as np

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.boxes import box_overlaps
from mmsgg.inference.decoder import GraphDecoder
from mmsgg.inference.selection import SelectingDecoder, Selection

NAMES = "person", "horse", "pony", "hat", "shirt", "shoe", "sky", "tree"
PREDICATES = "on", "riding", "wearing", "above", "under", "holding"
MANY = tuple(map(str, range(30)))
WORDS = Vocabulary(NAMES + MANY, PREDICATES + MANY, ("sky",))
RIDER, HORSE = ("person", 0.7, (0.3, 0.1, 0.5, 0.6)), ("horse", 0.7, (0.2, 0.4, 0.8, 0.9))


def describe(things, chances, words=WORDS, **options):
    """The triplets and standing entities, for (name, score, corners) and {(s, p, o): chance}."""
    names, scores, boxes = map(np.array, zip(*things, strict=True))
    extents = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]
    labels = np.array([NAMES.index(name) for name in names])
    logits = np.full((len(things), len(things), len(words.predicates)), -20.0)
    for (subject, predicate, object_), chance in chances.items():
        logits[subject, object_, PREDICATES.index(predicate)] = np.log(chance / (1 - chance))
    pairs = np.argwhere(np.ones(logits.shape[:2]))
    candidates = Relations(pairs=pairs, logits=logits[tuple(pairs.T)], weights=np.ones(len(pairs)))
    select = SelectingDecoder(GraphDecoder(), Selection(**options), words, calibrated=True)
    entities = Columns(labels=labels, scores=scores, extents=extents)
    found = select(candidates, entities, box_overlaps(boxes), np.ones(1))
    assert (np.diff(found.scores) <= 0).all()
    triplets = zip(found.pairs.tolist(), found.labels, strict=True)
    return [(s, PREDICATES[p], o) for (s, o), p in triplets], select.standing.tolist()


def small(name, x, score=0.7):
    return name, score, (x, 0.1, x + 0.04, 0.2)


def test_the_specific_predicate_beats_the_generic_one_only_when_it_is_likely():
    for riding, expected in (0.35, "riding"), (0.03, "on"):
        chances = {(0, "on", 1): 0.6, (0, "riding", 1): riding}
        assert describe([RIDER, HORSE], chances)[0] == [(0, expected, 1)]


def test_a_fact_is_not_told_again_in_reverse():
    chances = {(0, "above", 1): 0.5, (1, "under", 0): 0.4}
    for options in {}, {"threshold": 0.01}:
        assert describe([RIDER, HORSE], chances, **options)[0] == [(0, "above", 1)]


def test_a_thing_comes_once_but_a_foal_is_not_its_mare():
    pony, part = ("pony", 0.5, (0.2, 0.4, 0.8, 0.88)), ("horse", 0.2, (0.2, 0.4, 0.4, 0.6))
    foal = "horse", 0.6, (0.5, 0.6, 0.8, 0.9)
    skies = [("sky", 0.5, (x, 0, x + 0.2, 0.1)) for x in (0, 0.7)]
    assert describe([HORSE, pony, part, foal, *skies], {}, all_entities=True)[1] == [0, 3, 4]


def test_an_action_leaves_room_for_few_clothes():
    things = [RIDER, HORSE, small("hat", 0.3), small("shirt", 0.35), small("shoe", 0.4)]
    clothes = {(0, "wearing", 2): 0.9, (0, "wearing", 3): 0.8, (0, "wearing", 4): 0.7}
    assert describe(things, clothes)[0] == [*clothes]
    assert describe(things, clothes | {(0, "riding", 1): 0.4})[0] == [
        *[*clothes][:2],
        (0, "riding", 1),
    ]


def test_a_further_action_must_be_surer_but_a_seat_leaves_room_for_what_is_held():
    things = [RIDER, HORSE, small("person", 0.8), small("pony", 0.9), small("hat", 0.3)]
    chances = {(0, "riding", 1): 0.6, (2, "riding", 3): 0.4, (0, "holding", 4): 0.4}
    assert describe(things, chances)[0] == [(0, "riding", 1), (0, "holding", 4)]


def test_a_hat_has_one_wearer():
    things = [RIDER, small("person", 0.8), small("hat", 0.3)]
    assert describe(things, {(0, "wearing", 2): 0.9, (1, "wearing", 2): 0.8})[0] == [
        (0, "wearing", 2)
    ]


def test_a_prominent_thing_stands_alone_and_a_small_one_only_on_request():
    things = [
        HORSE,
        small("hat", 0.9, 0.6),
        ("sky", 0.9, (0, 0, 1, 0.4)),
        small("tree", 0.1, 0.01),
    ]
    things += [small("person", 0.5), small("shirt", 0.5 + 0.02), small("shoe", 0.5 - 0.02)]
    clothes = {(4, "wearing", 5): 0.9, (4, "wearing", 6): 0.8}
    assert describe(things, clothes) == ([*clothes], [0])
    assert describe(things, clothes, all_entities=True)[1] == [0, 1, 2, 4, 5, 6]


def test_a_very_sure_thing_stands_alone_however_small_unless_it_is_a_part():
    things = [RIDER, HORSE, small("hat", 0.3, 0.9), small("pony", 0.9, 0.9)]
    things += [small("shirt", 0.35, 0.9), small("shoe", 0.4, 0.9)]
    chances = {(0, "riding", 1): 0.6, (0, "wearing", 4): 0.9, (0, "wearing", 5): 0.9}
    told, standing = describe(things, chances | {(0, "wearing", 2): 0.6})
    assert set(told) == set(chances) and 3 in standing and 2 not in standing


def test_a_part_does_nothing_itself_unless_it_was_asked_for():
    things = [RIDER, HORSE, small("shoe", 0.3)]
    chances = {(0, "wearing", 2): 0.9, (2, "riding", 1): 0.9}
    assert describe(things, chances)[0] == [(0, "wearing", 2)]
    assert (2, "riding", 1) in describe(things, chances, Vocabulary(NAMES, PREDICATES))[0]


def test_a_short_list_gets_what_it_asks_for():
    things = [RIDER, ("horse", 0.05, HORSE[2]), small("tree", 0.9, 0.1)]
    things += [small("person", 0.7, 0.1)]  # Beside a sure one, this is noise.
    chances = {(0, "riding", 1): 0.25}
    assert describe(things, chances) == ([], [0])
    assert describe(things, chances, Vocabulary(NAMES, PREDICATES)) == ([*chances], [0, 1, 2])


def test_an_untidy_graph_has_no_things_that_are_not_there():
    faint = [(name, 1e-4, box) for name, _, box in (RIDER, HORSE)]
    chances = {(0, "riding", 1): 0.5}
    assert describe([RIDER, HORSE], chances, tidy=False)[0] == [*chances]
    assert describe(faint, chances, tidy=False, all_entities=True) == ([], [])


def test_predicates_filter_a_model_whose_words_are_fixed():
    chances = {(0, "on", 1): 0.6, (0, "riding", 1): 0.5}
    assert describe([RIDER, HORSE], chances, predicates=["on"])[0] == [(0, "on", 1)]
