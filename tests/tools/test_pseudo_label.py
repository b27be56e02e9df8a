import pytest
from msgspec.structs import replace

from mmsgg import formats
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.errors import InputError
from mmsgg.experiments.pseudo_labels import pseudo_label
from mmsgg.graph import Annotations, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.predictions import write_predictions
from tests.helpers.model_files import model_file
from tools import pseudo_label as tool

BOXES = [(0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)]


def graph(labels, boxes, relations):
    entities = [Entity(label, box) for label, box in zip(labels, boxes, strict=True)]
    return SceneGraph(image_id=1, entities=entities, relations=[Relation(*r) for r in relations])


@pytest.mark.parametrize(
    ("threshold", "added"),
    [(None, [(0, 1, "near"), (1, 2, "on")]), (0.3, [(0, 1, "near"), (1, 2, "on"), (2, 0, "on")])],
)
def test_confident_relations_between_found_entities_are_added(threshold, added):
    truth = graph("aab", BOXES, [(0, 1, "on")])
    labels = Annotations(Vocabulary(("a", "b"), ("on", "near")), [truth])
    # In another order, with a copy of entity 0, a wrong class, and a box that finds nothing.
    boxes = [BOXES[2], BOXES[1], BOXES[0], (1, 0, 10, 10), BOXES[1], (70, 0, 80, 10)]
    relations = [(2, 1, "on", 0.5), (2, 1, "near", 0.4), (3, 1, "near", 0.6), (1, 0, "on", 0.7)]
    relations += [(0, 2, "on", 0.4), (2, 3, "on", 0.9), (4, 0, "near", 0.9), (5, 0, "near", 0.9)]
    more, used = pseudo_label(labels, [graph("baaaba", boxes, relations)], threshold)
    assert used == (threshold or 0.5)
    assert more[0].entities == truth.entities
    assert more[0].relations == [Relation(*each) for each in [(0, 1, "on"), *added]]


def test_predictions_for_other_images_are_refused():
    labels = Annotations(Vocabulary(("a", "b"), ("on",)), [graph("aab", BOXES, [(0, 1, "on")])])
    with pytest.raises(InputError, match="find none of its training relations"):
        pseudo_label(labels, [replace(graph("aab", BOXES, [(0, 1, "on", 0.9)]), image_id=2)])


@pytest.fixture
def data(tmp_path):
    write_scenes(tmp_path / "data", 10, 1, 1)
    return tmp_path / "data"


def test_only_the_images_that_are_trained_on_gain_relations(data, tmp_path, capsys):
    for split in "val", "test":
        (data / f"{split}.json").unlink()
    predicted = []
    for each in formats.read(data / "train.json"):
        relations = [*each.relations, Relation(0, 1, "on"), Relation(0, 1, "inside")]
        predicted.append(replace(each, relations=[replace(r, score=0.5) for r in relations]))
    write_predictions(tmp_path / "p.jsonl", predicted)
    arguments = [str(data), str(tmp_path / "p.jsonl"), "--out", str(out := tmp_path / "out")]
    assert tool.main(arguments) == 0
    assert "Added 18 model-labelled relations" in capsys.readouterr().out
    before, after = (formats.read(folder, "train") for folder in (data, out))
    assert after.predicate_counts().sum() == before.predicate_counts().sum() + 18
    assert after.picture_path(0).samefile(before.picture_path(0))
    assert formats.read(out, "val")[0].relations == formats.read(data, "val")[0].relations
    assert tool.main(arguments) == 1 and "exists already" in capsys.readouterr().err


def test_a_model_of_other_classes_is_refused(data, tmp_path, capsys):
    model = model_file(tmp_path / "m.safetensors")
    assert tool.main([str(data), str(model), "--out", str(tmp_path / "out")]) == 1
    assert "for image 'train_00000': entities[0] has the unknown label" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
