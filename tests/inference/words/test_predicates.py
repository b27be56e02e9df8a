"""How any predicate is read as a blend of the learnt ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.inference.words import english
from mmsgg.inference.words.predicates import STYLES, listed, meanings, unfamiliar
from mmsgg.inference.words.vocabulary import shipped

LEARNT = "on, in, near, next to, hold, ride, sit on, sit next to, look at, above, on the left of"


def reading(text, learnt=LEARNT):
    """The learnt predicates that `text` draws on, best first. A reversed one starts with ~."""
    names = [*listed(learnt), *(f"~{name}" for name in listed(learnt))]
    row = meanings((text,), learnt).blend[0, :-1]
    return [names[i] for i in np.argsort(-row, kind="stable") if row[i]]


@pytest.mark.parametrize(
    "forms",
    [
        "ride, riding, rides, Rode, is_riding, isRiding",
        "sit on, sitting on, sits-on, sat on, seated on",
        "carry, carries, carrying, carried",
        "lie on, lying on, laying on, lies on",
        "has, have, having",
        "use, using, uses",
        "swing, swinging, swings",
        "feed, feeding, feeds, fed",
        "kiss, kisses, kissing",
        "in front of, in the front of",
    ],
)
def test_the_forms_of_a_predicate_share_a_key(forms):
    assert len({english.key(form) for form in forms.split(", ")}) == 1


def test_no_two_of_vrds_predicates_share_a_key():
    assert len({*map(english.key, shipped("vrd").predicates)}) == 70


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("holding", ["hold"]),
        ("clutching", ["hold"]),
        ("next to", ["next to", "near"]),
        ("alongside", ["near", "next to"]),
        ("held by", ["~hold"]),
        ("ridden by", ["~ride"]),
        ("held in", ["~hold"]),
        ("parked by", ["near", "next to"]),
        ("perched on", ["sit on"]),
        ("sitting beside", ["sit next to"]),
        ("stacked on", ["on"]),
        ("left of", ["on the left of"]),
        ("is jealous of", []),
        ("photosynthesizing", []),
        ("在", []),
    ],
)
def test_a_word_draws_on_those_like_it(text, expected):
    assert reading(text) == expected


def test_a_learnt_word_beats_its_stand_ins():
    blend = meanings(("hold", "grasping", "sit on", "sitting in"), LEARNT).blend.max(1)
    assert blend[0] == blend[2] == 1 > blend[1] == blend[3]


def test_a_word_speaks_for_its_inverse_only_where_the_list_lacks_that():
    assert reading("of", "of, has") == ["of", "~has"]
    assert meanings(("of", "having"), "of, has").blend[0].tolist() == [1, 0, 0, 0, 0]


def test_sides_are_familiar_without_having_been_learnt():
    words = "to the left of", "right of", "over", "below", "on", "loves", "mine"
    assert meanings(words, "on").sides.tolist() == [1, 2, 3, 4, 0, 0, 0]
    assert unfamiliar(words, ("mine",), "on") == ["loves"]


def test_only_a_data_sets_list_is_read_in_its_style():
    vrd, vg150 = shipped("vrd").predicates, shipped("vg150").predicates
    lists = vrd, vg150, (*vg150[:40], *vrd), vrd[:20], vg150[:25]
    styles = [STYLES[meanings(each, LEARNT).style.argmax()] for each in lists]
    assert styles == ["vrd", "vg150", "vg150", "plain", "plain"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("action", "riding, sitting on, looking at, flying in, juggling"),
        ("place", "on, on top of, inside, mounted on"),
        ("clothes", "wears, dressed in"),
        ("part", "has, part of"),
        ("vague", "beside, standing next to, to the left of, beneath"),
    ],
)
def test_kinds(kind, words):
    assert {english.kind(english.key(word)) for word in words.split(", ")} == {kind}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=6) | st.sampled_from(["by", "held", "on", "the", "sit", "left"])))
def test_any_text_has_a_reading(words):
    text = " ".join(words)
    assert 0 <= meanings((text,), LEARNT).blend.max() <= 1
    assert english.kind(english.key(text)) in ("action", *english.KINDS)
