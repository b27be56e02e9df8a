import random
from itertools import permutations

import pytest
import torch

from mmsgg import formats
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.annotations import write_annotations
from mmsgg.modelfile.loading import read_model
from mmsgg.models.layout import fitting
from mmsgg.models.layout.fitting import LabelledPairs
from mmsgg.registry import DATASETS
from tests.helpers.tiny import tiny_config

EXTRA = "train_dataloader.dataset.extra_labels"
NAMES = Vocabulary(("a", "b", "c"), ("on", "by", "in"))


def random_graph(rng):
    count = rng.randrange(6)
    entities = [Entity(rng.choice("abcz"), (i, 0, i + 3, 9)) for i in range(count)]
    relations = [
        Relation(rng.randrange(count), rng.randrange(count), rng.choice([*NAMES.predicates, "z"]))
        for _ in range(3 * count)
    ]
    return SceneGraph(entities=entities, relations=relations)


@pytest.mark.parametrize("seed", range(5))
def test_numbered_pairs_are_those_of_a_plain_loop(seed):
    rng = random.Random(seed)
    graphs, expected = [random_graph(rng) for _ in range(12)], []
    for graph in graphs:
        true = {(r.subject, r.object, r.predicate) for r in graph.relations}
        for (s, a), (o, b) in permutations(enumerate(graph.entities), 2):
            if "z" not in (a.label, b.label):
                labels = [NAMES.entities.index(each.label) for each in (a, b)]
                expected.append((labels, s < o, [(s, o, p) in true for p in NAMES.predicates]))
    pairs = LabelledPairs(graphs, NAMES)
    labels, boxes, targets = pairs.rows(torch.arange(len(pairs)))
    leftwards = boxes[:, 0, 0] < boxes[:, 1, 0]
    assert list(zip(labels.tolist(), leftwards.tolist(), targets.tolist(), strict=True)) == expected


def config(tmp_path, **options):
    return tiny_config(tmp_path / "run", "layout_tiny_shapes", **options)


def split(cfg, stage):
    return DATASETS.build({**cfg[f"{stage}_dataloader"].dataset, "pipeline": ()}).annotations


def test_the_saved_layout_has_learnt_the_training_labels(tmp_path):
    train(cfg := config(tmp_path))
    model = read_model(tmp_path / "run" / "model.safetensors").build()
    pairs = LabelledPairs(split(cfg, "train"), model.vocabulary)
    labels, boxes, targets = pairs.rows(torch.arange(len(pairs)))
    predicted = model.relation_head.layout(labels, boxes)[1] > 0
    assert (
        predicted[targets.bool()].float().mean()
        > 0.9
        > 0.05
        > predicted[targets == 0].float().mean()
    )


def test_extra_labels_need_no_pictures_and_never_include_held_out_images(tmp_path, monkeypatch):
    cfg = config(tmp_path, **{EXTRA: str(tmp_path), "default_hooks.layout.max_steps": 10})
    own, held_out = split(config(tmp_path), "train"), [*split(cfg, "val"), *split(cfg, "test")]
    extra = [own[0] for _ in range(20)]
    for number, graph in enumerate(extra):
        graph.image_id, graph.file_name = f"extra {number}", None
    write_annotations(tmp_path / "train.json", own.vocabulary, [*extra, *held_out])
    assert formats.splits(tmp_path) == ["train", "val"]
    seen = []

    def record(graphs, vocabulary):
        seen.extend(graphs)
        return LabelledPairs(seen, vocabulary)

    monkeypatch.setattr(fitting, "LabelledPairs", record)
    train(cfg)
    assert [graph.key for graph in seen] == [graph.key for graph in [*own, *extra]]


def test_extra_triplets_are_not_zero_shot_and_leave_the_counts_alone(tmp_path):
    own = split(config(tmp_path), "train")
    name, predicate = own.vocabulary.entities[0], own.vocabulary.predicates[0]
    entities = [Entity(name, (0, 0, 5, 5)), Entity("moon", (6, 6, 9, 9))]
    graph = SceneGraph(image_id="x", entities=entities, relations=[Relation(0, 1, predicate)])
    write_annotations(tmp_path / "train.json", Vocabulary((name, "moon"), (predicate,)), [graph])
    cfg = config(tmp_path, **{EXTRA: str(tmp_path)})
    seen = DATASETS.build({**cfg.train_dataloader.dataset, "pipeline": ()}).seen_triplets()
    assert (name, predicate, "moon") in seen and seen.total() == len(own.triplets())
    with pytest.raises(InputError, match="extra_labels"):
        train(tiny_config(tmp_path / "run", **{EXTRA: str(tmp_path)}))


def test_extra_labels_of_another_vocabulary_are_refused(tmp_path):
    graph = SceneGraph(image_id="x", entities=[Entity("a", (0, 0, 1, 1))], relations=[])
    write_annotations(tmp_path / "train.json", Vocabulary(("a",), ("sur",)), [graph])
    with pytest.raises(InputError, match="shares no predicate"):
        train(config(tmp_path, **{EXTRA: str(tmp_path)}))
