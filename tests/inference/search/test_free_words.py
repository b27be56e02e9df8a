import json

import numpy as np
import pytest

from mmsgg import ImageIndex
from mmsgg.graph import Vocabulary
from mmsgg.inference.backends import Request, Sizes
from mmsgg.inference.backends.builtin import BuiltInBackend, Patches
from mmsgg.inference.decoder import sigmoid
from mmsgg.inference.search.free_words import FreeWords, PatchCodec
from mmsgg.inference.search.store import opened

RIDER, BICYCLE, FAR = (0.3, 0.1, 0.55, 0.7), (0.2, 0.45, 0.65, 0.9), (0.8, 0.05, 0.95, 0.2)
SCENES = {
    "riding": {"person": RIDER, "bicycle": BICYCLE},
    "apart": {"person": RIDER, "bicycle": FAR},
    "horse": {"person": RIDER, "horse": BICYCLE},
    "dog": {"dog": BICYCLE},
}


@pytest.fixture(scope="module")
def backend():
    return BuiltInBackend(encodes=False)


def made_up(backend, things):
    """Patches of noise, but for one that is like each name, at its box."""
    rng = np.random.default_rng(0)
    embedded = rng.normal(size=(576, 512))
    embedded /= np.linalg.norm(embedded, axis=1, keepdims=True)
    starts = 0.9 * rng.random((576, 2))
    corners = np.c_[starts, starts + 0.05]
    embedded[: len(things)] = 0.7 * (backend.names(tuple(things)) + embedded[: len(things)])
    corners[: len(things)] = list(things.values())
    ones = np.ones((576, 1))
    arrays = 0.3 * rng.normal(size=(576, 768)), corners, embedded, -0.7 * ones, 12 * ones
    return Patches(*(each.astype(np.float32) for each in arrays))


@pytest.fixture(scope="module")
def index(backend, tmp_path_factory):
    index, matcher = ImageIndex(tmp_path_factory.mktemp("photos")), FreeWords(None)
    with opened(index.path, writes=True) as store:
        for name, things in SCENES.items():
            store.put(name, 0, name.encode(), matcher.entry(made_up(backend, things), 200, 100))
    return index


def test_stored_patches_score_as_the_originals(backend):
    patches, codec = backend.compact(made_up(backend, SCENES["riding"])), PatchCodec(512)
    originals = {name: each.astype(np.float32) for name, each in patches._asdict().items()}
    ours, theirs = (
        np.log(backend.detector(**each, names=backend.own_names[:50])["query_probabilities"] + 1e-6)
        for each in (codec.unpack(codec.pack(patches))._asdict(), originals)
    )
    assert np.abs(ours - theirs).mean() < 0.15 < theirs.std() / 3


@pytest.mark.parametrize(
    ("query", "image", "labels"),
    [
        ("person riding bicycle", "riding", ["person", "bicycle"]),
        ("* riding horse", "horse", ["person", "horse"]),
        ("person * horse and horse", "horse", ["person", "horse"]),
        ("bicycle above person", "apart", ["bicycle", "person"]),
        ("dog", "dog", ["dog"]),
    ],
)
def test_the_image_that_shows_it_is_first(index, query, image, labels):
    best = index.search(query, update=False)[0]
    assert best.image_id == image and [entity.label for entity in best.entities] == labels
    for entity in best.entities:
        assert entity.bbox == pytest.approx(
            np.multiply(SCENES[image][entity.label], (200, 100) * 2)
        )


def test_the_first_filter_keeps_the_best_image(index, monkeypatch):
    monkeypatch.setattr(FreeWords, "shortlist", 1)
    for query, image in ("person riding horse", "horse"), ("dog", "dog"):
        assert index.search(query, top_k=1, update=False)[0].image_id == image


def test_a_relation_scores_as_in_a_prediction(backend, index):
    request = Request(vocabulary=Vocabulary(("person", "bicycle"), ("riding",)))
    sizes = Sizes((100, 200), (768, 768), (768, 768), (3.84, 7.68))
    found = backend.propose(made_up(backend, SCENES["riding"]), sizes, request)
    scores = sigmoid(found.candidates.logits[:, 0])
    scores *= found.entities.scores[found.candidates.pairs].prod(1)
    expected = scores[(found.entities.labels[found.candidates.pairs] == (0, 1)).all(1)].max()
    best = index.search("person riding bicycle", update=False)[0]
    assert best.relations[0].score == pytest.approx(expected, rel=0.25)


@pytest.mark.slow
def test_other_words_find_the_same_photograph(real_data, tmp_path):
    data = real_data / "vrd-mini"
    labels, classes, predicates = (
        json.loads((data / f"{name}.json").read_text())
        for name in ("annotations_train", "objects", "predicates")
    )
    wanted = classes.index("person"), predicates.index("ride"), classes.index("bike")
    rider = min(
        name
        for name, relations in labels.items()
        for r in relations
        if (r["subject"]["category"], r["predicate"], r["object"]["category"]) == wanted
    )
    for name in {rider, *sorted(labels)[:7]}:
        (tmp_path / name).symlink_to(data / "sg_train_images" / name)
    index = ImageIndex(tmp_path)
    for query in "person riding bike", "man on a bicycle":
        assert index.search(query)[0].image_id == rider


def test_the_names_of_a_query_do_not_compete(backend):
    matcher = FreeWords(None)
    entry = matcher.entry(made_up(backend, SCENES["riding"]), 200, 100)
    alone, both = (matcher.match(matcher.read(q), entry) for q in ("person", "person and man"))
    assert both[0][0].score == pytest.approx(alone[0][0].score)
