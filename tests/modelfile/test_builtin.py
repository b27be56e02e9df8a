"""The built-in model. The slow tests download its frozen part."""

import json
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torchvision.ops import box_iou

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.formats import read
from mmsgg.graph import write_annotations
from mmsgg.inference.words.predicates import STYLES, meanings
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import read_model
from tests.helpers.model_files import saved


def test_the_package_holds_only_the_trained_part():
    assert builtin.FILE.stat().st_size < 20e6
    with safe_open(builtin.FILE, "pt") as file:
        frozen = [name for name in file.offset_keys() if name.startswith("detector.encoder.")]
    assert frozen == ["detector.encoder.names"]


def test_the_model_card_lists_the_vocabulary():
    with safe_open(builtin.FILE, "pt") as file:
        vocabulary = json.loads(file.metadata()["vocabulary"])
    card = " ".join((builtin.FILE.parents[2] / "docs/built-in-model.md").read_text().split())
    assert ", ".join(sorted(vocabulary["predicates"])) in card
    assert f"{len(vocabulary['entities']):,} things" in card


def test_the_default_predicates_are_read_as_plain_english():
    with safe_open(builtin.FILE, "pt") as file:
        predicates = tuple(json.loads(file.metadata()["vocabulary"])["predicates"])
    assert STYLES[meanings(predicates, "on").style.argmax()] == "plain"


def test_a_copy_of_the_file_names_no_hub_model(tmp_path):
    (copy := tmp_path / "copy.safetensors").write_bytes(builtin.FILE.read_bytes())
    assert "detector.encoder.class_embedding" not in read_model(copy).weights


@pytest.mark.slow
def test_offline_and_before_any_download_there_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    command = [sys.executable, "-m", "mmsgg", "predict", saved(tmp_path / "a.png")]
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "Without a network, run it on another machine" in done.stderr


@pytest.fixture(scope="module")
def infer():
    return SceneGraphInferencer(device="cpu")


@pytest.mark.slow
def test_a_blank_picture_has_an_empty_graph(infer):
    (graph,) = infer(np.full((300, 400, 3), 128, np.uint8))
    assert graph.entities == graph.relations == []


@pytest.mark.slow
def test_given_labels_get_the_predicates_that_their_layout_implies(infer):
    boxes = [[210, 40, 330, 300], [120, 150, 500, 460], [240, 40, 300, 75]]
    blank = np.full((480, 640, 3), 128, np.uint8)
    (graph,) = infer(blank, boxes=[boxes], labels=[["person", "horse", "hat"]])
    found = {(r.subject, r.object): r.predicate for r in graph.relations}
    assert found[0, 2] == "wearing" and found[0, 1] == "riding"


BLANK = np.full((480, 640, 3), 128, np.uint8)
RIDER, MOUNT = [210, 40, 330, 300], [120, 150, 500, 460]


def between(infer, labels, boxes=(RIDER, MOUNT), **options):
    """{(subject, predicate, object): score} among given boxes."""
    (graph,) = infer(BLANK, boxes=[boxes], labels=[labels], **options)
    assert [entity.label for entity in graph.entities] == labels
    return {(r.subject, r.predicate, r.object): r.score for r in graph.relations}


@pytest.mark.slow
def test_given_labels_may_be_any_words(infer):
    assert [*between(infer, ["cowboy", "mustang_horse"])] == [(0, "riding", 1)]
    assert infer.vocabulary == SceneGraphInferencer(device="cpu").vocabulary


@pytest.mark.slow
def test_a_score_depends_neither_on_a_words_form_nor_on_the_other_words(infer):
    lists = ["ride"], ["rides", "on"], ["feeding", "riding", "near"]
    found = [between(infer, ["person", "horse"], predicates=each, top_k=9) for each in lists]
    scores = [found[0][0, "ride", 1], found[1][0, "rides", 1], found[2][0, "riding", 1]]
    assert scores == pytest.approx([scores[0]] * 3, 1e-4) and scores[0] > 0.2
    assert [*between(infer, ["person", "horse"], predicates=["ridden by"])] == [(1, "ridden by", 0)]


@pytest.mark.slow
def test_sides_follow_from_the_boxes(infer):
    boxes = [10, 10, 90, 90], [500, 300, 600, 400]
    sides = ["to the left of", "to the right of", "above", "below"]
    found = between(infer, ["okapi", "teapot"], boxes, predicates=sides, top_k=8)
    assert set(found) == {(0, sides[0], 1), (1, sides[1], 0), (0, "above", 1), (1, "below", 0)}


@pytest.mark.slow
def test_an_unfamiliar_predicate_is_pointed_out_and_never_given(infer):
    with pytest.warns(UserWarning, match="no predicate like 'envying'"):
        found = between(infer, ["person", "horse"], predicates=["envying", "on"], top_k=9)
    assert {predicate for _, predicate, _ in found} == {"on"}
    with pytest.raises(InputError, match="no predicate like 'envying'"):
        infer(BLANK, predicates=["envying"])


@pytest.mark.slow
def test_it_says_what_is_happening_in_its_own_words_or_the_users(infer, real_data):
    photographs = sorted((real_data / "openimages/validation").iterdir())
    for words, expected in [
        ({}, ("person", "riding", "horse")),
        ({"classes": ["jockey", "pony"], "predicates": ["rides"]}, ("jockey", "rides", "pony")),
    ]:
        (graph,) = infer(photographs[7], **words)
        names = [entity.label for entity in graph.entities]
        assert expected in [
            (names[r.subject], r.predicate, names[r.object]) for r in graph.relations
        ]


@pytest.mark.slow
def test_photographs_get_short_graphs_with_no_duplicates(infer, real_data):
    for graph in infer(sorted((real_data / "gqa/images").iterdir())[:5]):
        pairs = {(r.subject, r.object) for r in graph.relations if r.subject != r.object}
        assert 0 < len({*map(frozenset, pairs)}) == len(graph.relations) <= 10
        overlaps = box_iou(*[torch.tensor([entity.bbox for entity in graph.entities])] * 2)
        for (i, a), (j, b) in combinations(enumerate(graph.entities), 2):
            assert overlaps[i, j] <= (0.51 if a.label == b.label else 0.71)


@pytest.mark.slow
def test_evaluate_and_test_score_it_in_a_data_sets_own_words(real_data, tmp_path, capsys):
    truths = read(real_data / "vrd-mini", "test")
    graphs = [truths.graph(index) for index in range(8)]
    for index, graph in enumerate(graphs):
        graph.file_name = shutil.copy(truths.picture_path(index), tmp_path)
        graph.file_name = Path(graph.file_name).name
    write_annotations(tmp_path / "test.json", truths.vocabulary, graphs)
    assert main(["evaluate", str(tmp_path / "test.json"), "--model", "built-in", "--json"]) == 0
    recall = json.loads(capsys.readouterr().out)["R@100"]
    options = "--data", str(tmp_path), "--work-dir", str(tmp_path / "run"), "--fast"
    assert main(["test", "layout_owl_finetune", "built-in", *options]) == 0
    (scores,) = tmp_path.glob("run/**/metrics.json")
    assert recall >= 20 and json.loads(scores.read_text())["R@100"] == pytest.approx(recall, abs=8)
