"""Small ways to write scene graphs in tests."""

import gzip
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from mmsgg import masks
from mmsgg.evaluation import Evaluator, Options
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.predictions import read_predictions

CASES = Path(__file__).parents[1] / "evaluation/cases"
VOCABULARY = Vocabulary(("cat", "dog", "sky"), ("on", "near", "under"), ("sky",))
SIDE = 24


def entity(label, box, score=1.0, crowd=False):
    """An entity whose mask fills its box."""
    pixels = np.zeros((SIDE, SIDE), bool)
    pixels[int(box[1]) : int(box[3]), int(box[0]) : int(box[2])] = True
    return Entity(label, tuple(box), score, masks.encode(pixels), crowd)


def graph(entities, *relations, key="a"):
    relations = [Relation(*relation) for relation in relations]
    return SceneGraph(image_id=key, width=SIDE, height=SIDE, entities=entities, relations=relations)


CAT, DOG = entity("cat", (0, 0, 10, 10)), entity("dog", (12, 12, 22, 22))


def score(*pairs, vocabulary=VOCABULARY, seen=None, unseen=None, **options):
    evaluator = Evaluator(vocabulary, Options(**options), seen, unseen)
    return evaluator.result([evaluator.match(*pair) for pair in pairs])


def random_pair(rng, key, triplets=150):
    """Ground truth with disjoint masks, and a noisy prediction whose scores never tie."""
    cells = [(x, y, x + 8, y + 8) for x in (0, 8, 16) for y in (0, 8)][: rng.integers(1, 7)]
    true = [entity(str(rng.choice(VOCABULARY.entities)), cell) for cell in cells]
    guesses = []
    for e in true * 3:
        label = e.label if rng.random() < 0.8 else "cat"
        guesses.append(entity(label, (e.bbox + rng.integers(0, 3, 4)).tolist(), rng.random()))

    def relations(entities, count):
        drawn = rng.integers([len(entities), len(entities), 3], size=(count, 3)).tolist()
        return [(s, o, VOCABULARY.predicates[p], rng.random()) for s, o, p in drawn]

    return (
        graph(true, *relations(true, rng.integers(1, 8)), key=key),
        graph(guesses, *relations(guesses, rng.integers(triplets)), key=key),
    )


def random_pairs(seed, images=4):
    rng = np.random.default_rng(seed)
    return [random_pair(rng, f"image {i}") for i in range(images)]


@cache
def reference_case(name):
    """The vocabulary and the (truth, prediction) pairs of a folder of CASES."""
    data = msgspec.json.decode(gzip.decompress((CASES / name / "gt.json.gz").read_bytes()))
    truths = {g.key: g for g in msgspec.convert(data["images"], list[SceneGraph])}
    pairs = [(truths[g.key], g) for _, g in read_predictions(CASES / name / "pred.jsonl.gz")]
    return Vocabulary(tuple(data["entity_classes"]), tuple(data["predicate_classes"])), pairs
