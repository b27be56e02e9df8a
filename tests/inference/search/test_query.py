import random

import pytest

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.search.query import QueryReader

NAMES = "person", "traffic light", "train", "toy", "tie", "bow and arrow", "bench", "dog"
WORDS = Vocabulary(NAMES, ("ride", "on", "sit on", "next to", "wear", "train", "tie"))
free, closed = QueryReader(WORDS, "ride, on, sit on, hold, run, train, tie"), QueryReader(WORDS)


@pytest.mark.parametrize(
    ("query", "triplets"),
    [
        ("person riding bike", [("person", "riding", "bike")]),
        ("A man is sitting on the  bench.", [("man", "sitting on", "bench")]),
        ("man on a red bicycle", [("man", "on", "red bicycle")]),
        ("toy train on track", [("toy train", "on", "track")]),
        ("traffic light to the left of dog", [("traffic light", "to the left of", "dog")]),
        ("* on * AND dog * *", [("*", "on", "*"), ("dog", "*", "*")]),
        ("person holding bow and arrow", [("person", "holding", "bow and arrow")]),
        ("dog running, and red tie", [("dog", "running", "*"), ("red tie", "", "")]),
        (
            "black and white cat, on, sofa and dog, on, bed",
            [("black and white cat", "on", "sofa"), ("dog", "on", "bed")],
        ),
    ],
)
def test_free_words_are_split_where_a_reader_would(query, triplets):
    assert free(query) == triplets


def test_a_closed_model_gets_its_own_spelling():
    assert closed("Dogs sitting on a bench") == [("dog", "sit on", "bench")]


@pytest.mark.parametrize(
    ("read", "query", "message"),
    [
        (closed, "persin on bench", "no class 'persin'; did you mean 'person'"),
        (closed, "person eats bench", "no predicate 'eats'"),
        (free, "person juggling dog", "no predicate like 'juggling'"),
        (free, " ", "cannot read"),
        (free, "dog on bench and", "cannot read"),
        (free, "dog, bench", "cannot read"),
        (free, "*", "one whole part"),
        (free, "dog " * 10_000, "cannot read"),
        (free, " and ".join(["dog"] * 9), "up to 8"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_a_query_that_cannot_be_answered_says_why(read, query, message):
    with pytest.raises(InputError, match=message):
        read(query)


@pytest.mark.parametrize("read", [free, closed])
def test_any_text_gives_whole_triplets_or_a_message(read):
    pieces = *NAMES, *WORDS.predicates, "*", "and", ",", "the", "is", "_", ".", "马", "\0", "\udce9"
    rng, answered = random.Random(0), 0
    for _ in range(1500):
        try:
            triplets = read(" ".join(rng.choices(pieces, k=rng.randrange(6))))
        except InputError:
            continue
        answered += 1
        assert triplets and all(s and bool(p) == bool(o) for s, p, o in triplets)
    assert answered > 50
