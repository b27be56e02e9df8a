import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco

from mmsgg import formats, masks
from mmsgg.errors import InputError
from mmsgg.formats import Filters, base, json_files
from mmsgg.graph import Entity, Relation, Rle, SceneGraph, Vocabulary, write_annotations
from tests.helpers.native_layouts import dump


def image(name="a.jpg", label="person", predicate="ride"):
    return {
        "file_name": name,
        "entities": [
            {"label": label, "bbox": [2, 4, 30, 40]},
            {"label": "cheval é马", "bbox": [10, 15, 50, 46]},
        ],
        "relations": [{"subject": 0, "object": 1, "predicate": predicate}],
    }


LISTS = {"entity_classes": ["person", "cheval é马"], "predicate_classes": ["ride", "look at"]}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("é", "e\u0301").encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("x/a", "x\\\\a").encode(),
        lambda text: text.replace('"label"', '"note": NaN, "label"').encode(),
        lambda text: text.replace('"object": 1', '"object": 1.0').encode(),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(save, tmp_path):
    text = json.dumps({"images": [image("x/a.jpg")]}, indent=1, ensure_ascii=False)
    (tmp_path / "clean.json.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "saved.json").write_bytes(save(text))
    clean, saved = formats.read(tmp_path / "clean.json.gz"), formats.read(tmp_path / "saved.json")
    assert (saved.vocabulary, list(saved)) == (clean.vocabulary, list(clean))
    assert saved[0].key == "x/a.jpg" and saved[0].entities[1].label == "cheval é马"


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("relations", {"object": 2}, "relation 0: object 2 is out of range"),
        ("relations", {"subject": -1}, "relation 0: subject -1 is out of range"),
        ("relations", {"subject": 0.5}, r"relations\[0\].subject"),
        ("relations", {"predicate": "rides"}, "'rides' .* did you mean 'ride'"),
        ("entities", {"label": "persn"}, "entity 0: .* did you mean 'person'"),
        ("entities", {"bbox": [30, 4, 2, 40]}, "entity 0: .* reversed"),
        ("entities", {"bbox": [2, 4, float("nan"), 40]}, "entity 0: .* finite"),
        ("entities", {"bbox": [2, 4, float("inf"), 40]}, "entity 0: .* finite"),
        ("entities", {"bbox": [2, 4, 30]}, r"entities\[0\].bbox"),
        ("entities", {"mask": [[0, 0, 5, 5]]}, "entity 0: .* three x, y points"),
        ("entities", {"mask": {"size": [4, 4], "counts": [3, 2]}}, "entity 0: .* do not add up"),
        ("entities", {"mask": {"size": [4, 4], "counts": "é"}}, "entity 0: .* do not add up"),
    ],
)
def test_a_fault_names_the_file_the_image_and_the_cause(part, change, message, tmp_path):
    bad = image("bad.jpg")
    bad[part][0].update(change)
    dump(tmp_path / "x.json", {**LISTS, "images": [image(), bad]})
    with pytest.raises(InputError, match=rf"x\.json: image 'bad\.jpg': .*{message}"):
        list(formats.read(tmp_path / "x.json"))


def test_a_numeric_id_repeats_the_same_id_in_quotes(tmp_path):
    dump(tmp_path / "x.json", {"images": [image() | {"image_id": key} for key in (7, "7")]})
    with pytest.raises(InputError, match="image '7': the image id is repeated"):
        formats.read(tmp_path / "x.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"images": [\n,]}', "line 2 column 1"),
        (b"", "line 1"),
        (b"[]", "It is a JSON list"),
        (b'{"images": [], "entity_classes": ["a", "a"]}', "'a' more than once"),
        (b'{"images": [], "entity_classes": ["\xe9"]}', "UTF-8"),
        (b'{"images": [{"file_name": "\xe9", "entities": [], "relations": []}]}', "(?i:utf-8)"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(content, message, tmp_path):
    (tmp_path / "x.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"x\.json: .*{message}"):
        formats.read(tmp_path / "x.json")


def test_the_size_limit_counts_unzipped_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_FILE_BYTES", 1000)
    (tmp_path / "x.json.gz").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        formats.read(tmp_path / "x.json.gz")


def test_splits_without_lists_share_the_sorted_names_of_all(tmp_path):
    dump(tmp_path / "train.json", {"images": [image()]})
    dump(tmp_path / "val.json", {"images": [image(label="boy", predicate="feed")]})
    names = Vocabulary(("boy", "cheval é马", "person"), ("feed", "ride"))
    assert [formats.read(tmp_path, split).vocabulary for split in ("train", "val")] == [names] * 2


def test_reordered_lists_give_the_same_label_numbers(tmp_path):
    dump(tmp_path / "train.json", {**LISTS, "images": [image()]})
    dump(tmp_path / "val.json", {k: v[::-1] for k, v in LISTS.items()} | {"images": [image()]})
    for split in ("train", "val"):
        assert formats.read(tmp_path, split).triplets().tolist() == [[0, 1, 0]]


def test_a_lone_train_file_holds_out_the_same_tenth_in_any_order(tmp_path):
    def keys(split, **options):
        return {graph.key for graph in formats.read(tmp_path, split, **options)}

    images = [image(f"{i}.jpg") | ({"relations": []} if i % 2 else {}) for i in range(40)]
    dump(tmp_path / "train.json", {"images": images})
    train, val = keys("train"), keys("val")
    assert formats.splits(tmp_path) == ["train", "val"]
    assert (len(train), len(val), len(train | val), len(keys(None))) == (36, 4, 40, 40)
    dump(tmp_path / "train.json", {"images": images[::-1]})
    assert keys("val") == val
    assert keys("train", filters=Filters(drop_unrelated_images=True)) < train


def test_a_test_split_turns_the_holdout_off_unless_it_is_asked_for(tmp_path):
    dump(tmp_path / "train.json", {"images": [image(f"{i}.jpg") for i in range(10)]})
    dump(tmp_path / "test.json", {"images": [image()]})
    assert formats.splits(tmp_path) == ["train", "test"]
    assert len(formats.read(tmp_path, "train")) == 10
    with pytest.raises(InputError, match="no 'val' split"):
        formats.read(tmp_path, "val")
    assert [len(formats.read(tmp_path, s, holdout=0.2)) for s in base.SPLITS] == [8, 2, 1]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, ["a p b", "b p c", "b p c", "c q d", "b q d"]),
        ({"drop_empty_boxes": True}, ["b p c", "b p c", "c q d", "b q d"]),
        ({"drop_negative_boxes": True}, ["a p b", "b p c", "b p c"]),
        ({"drop_predicates": ["p"]}, ["c q d", "b q d"]),
        ({"drop_disjoint_pairs": True}, ["a p b", "b p c", "b p c", "b q d"]),
        ({"drop_repeated_triplets": True}, ["a p b", "b p c", "c q d", "b q d"]),
    ],
)
def test_filters_keep_the_right_relations_and_count_the_rest(options, kept, tmp_path):
    boxes = [(5, 5, 5, 9), (0, 0, 10, 10), (10, 0, 20, 10), (-2, 0, 4, 4)]
    rows = [(0, 1, "p"), (1, 2, "p"), (1, 2, "p"), (2, 3, "q"), (1, 3, "q")]
    entities, relations = list(map(Entity, "abcd", boxes)), [Relation(*row) for row in rows]
    graph = SceneGraph(image_id=1, entities=entities, relations=relations)
    write_annotations(tmp_path / "x.json", Vocabulary(tuple("abcd"), ("p", "q")), [graph])
    filters = Filters.of(options)
    graph = formats.read(tmp_path / "x.json", filters=filters)[0]
    names = [entity.label for entity in graph.entities]
    assert [f"{names[r.subject]} {r.predicate} {names[r.object]}" for r in graph.relations] == kept
    assert filters.dropped["relations"] == len(rows) - len(kept)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)), st.integers(1, 40))
def test_a_sound_rle_passes_and_one_of_another_size_does_not(pixels, zoom):
    rle = masks.encode(np.kron(pixels, np.ones((zoom, zoom), bool)))
    assert masks.fault(rle, *rle.size) is None
    assert masks.fault(Rle((rle.size[0] + 1, rle.size[1]), rle.counts), None, None)
    assert masks.fault(rle, rle.size[0] + 1, rle.size[1])


@pytest.mark.parametrize("lists", [{}, LISTS])
def test_an_accent_stored_in_two_ways_is_one_class(lists, tmp_path):
    text = json.dumps({**lists, "images": [image("a"), image("b")]}, ensure_ascii=False)
    (tmp_path / "train.json").write_bytes(text.replace("é", "e\u0301", 1).encode())
    (tmp_path / "val.json").write_bytes(text.replace("é", "e\u0301").encode())
    for split in ("train", "val"):
        read = formats.read(tmp_path, split)
        assert sorted(read.vocabulary.entities) == ["cheval é马", "person"]
        assert read.entity_counts().tolist() == [2, 2]


@pytest.mark.parametrize("name", ["valid.json", "validation.json"])
def test_validation_labels_under_a_longer_name_are_used(name, tmp_path):
    dump(tmp_path / "train.json", {"images": [image("a"), image("b")]})
    dump(tmp_path / name, {"images": [image("c")]})
    assert [g.key for s in ("train", "val") for g in formats.read(tmp_path, s)] == ["a", "b", "c"]


def test_the_masks_of_an_image_with_no_stated_size_must_agree(tmp_path):
    bad = image()
    for entity, size in zip(bad["entities"], ([2, 3], [3, 2]), strict=True):
        entity["mask"] = {"size": size, "counts": [1, 5]}
    dump(tmp_path / "x.json", {"images": [bad]})
    with pytest.raises(InputError, match=r"entity 1: the mask's size is \[3, 2\]"):
        formats.read(tmp_path / "x.json")[0]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.integers(0, 2), max_size=8).filter(sum), st.booleans())
def test_empty_runs_do_not_change_a_mask(runs, compressed):
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)[None]
    mask = Rle(pixels.shape, runs)
    if compressed:
        packed = coco.frPyObjects({"size": pixels.shape, "counts": runs}, *pixels.shape)
        mask.counts = packed["counts"].decode()
    counts = masks.to_coco(mask, *pixels.shape)["counts"]
    assert masks.encode(pixels).counts == (counts if isinstance(counts, str) else counts.decode())


@pytest.mark.parametrize("twin", ["Person", "person.", "person\0", " person"])
def test_a_slip_in_an_unlisted_name_does_not_become_a_class(twin, tmp_path):
    dump(tmp_path / "x.json", {"images": [image("a"), image("b", label=twin)]})
    with pytest.raises(InputError, match="look alike"):
        formats.read(tmp_path / "x.json")


def test_an_id_of_any_length_is_kept(tmp_path):
    dump(tmp_path / "x.json", {"images": [image() | {"image_id": 2**127}]})
    assert formats.read(tmp_path / "x.json")[0].key == str(2**127)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop_predicates": ["rides"]}, "no predicate 'rides' .* did you mean 'ride'"),
        ({"drop_predicates": "rides"}, "no predicate 'rides'"),
        ({"drop_predicates": [0]}, r"Expected `str`.*drop_predicates\[0\]"),
        ({"drop_empty_boxes": "no"}, "Expected `bool`.*drop_empty_boxes"),
        ({"drop_empty_box": True}, "did you mean 'drop_empty_boxes'"),
    ],
)
def test_a_mistaken_filter_is_refused(options, message, tmp_path):
    dump(tmp_path / "x.json", {"images": [image()]})
    with pytest.raises(InputError, match=message):
        formats.read(tmp_path / "x.json", filters=Filters.of(options))


def test_a_filter_matches_either_spelling_of_an_accent_and_gqas_serves_any_data(tmp_path):
    dump(tmp_path / "x.json", {"images": [image(predicate="pr\u00e8s")]})
    filters = Filters(drop_predicates=["pre\u0300s", "to the left of"])
    assert formats.read(tmp_path / "x.json", filters=filters)[0].relations == []
