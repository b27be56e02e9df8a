import json

import pytest

from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.errors import InputError
from mmsgg.formats import read
from mmsgg.graph import Vocabulary
from mmsgg.inference.selection import Selection
from mmsgg.inference.words.vocabulary import own_rows, read_vocabulary

LISTS = {"entity_classes": ["cafe\u0301", "sky", "sky"], "predicate_classes": ["under"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_or_a_mapping_gives_each_name_once(tmp_path, encoding):
    (path := tmp_path / "words.json").write_text(
        json.dumps(LISTS, indent=1), encoding, newline="\r\n"
    )
    assert (
        read_vocabulary(path) == read_vocabulary(LISTS) == Vocabulary(("café", "sky"), ("under",))
    )


def test_a_data_set_or_a_shipped_name(tmp_path):
    write_scenes(tmp_path, train=2, val=1, test=1)
    expected = read(tmp_path, "train").vocabulary
    assert read_vocabulary(tmp_path) == read_vocabulary(tmp_path / "val.json") == expected
    assert [
        len(names) for names in (read_vocabulary("vrd").entities, read_vocabulary("VRD").predicates)
    ] == [100, 70]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (["a"], "Expected `object`"),
        ({"entity_classes": ["a"]}, "missing required field `predicate_classes`"),
        (LISTS | {"entity_classes": "cat"}, r"Expected `array`.*entity_classes"),
        (LISTS | {"entity_classes": []}, "no class is named"),
        (LISTS | {"predicate_classes": [" "]}, "' ' cannot be the name of a predicate"),
        (LISTS | {"entity_classes": ["a\0"]}, "cannot be the name of a class"),
        (LISTS | {"entity_classes": ["a" * 201]}, "more than 200 characters"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "words.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"words\.json: .*{cause}"):
        read_vocabulary(path)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'vrd'"):
        read_vocabulary("vrdd")


def test_classes_replace_the_list_of_a_vocabulary_and_stuff_stays_stuff():
    own = Vocabulary(("sky", "dog"), ("on",), ("sky",))
    rest, words = Selection(classes=["sky", "okapi"], vocabulary=LISTS).as_words(own)
    assert words == Vocabulary(("sky", "okapi"), ("under",), ("sky",)) and rest == Selection()


def test_a_predicate_finds_its_own_row_in_any_form_and_its_exact_form_first():
    own = "wears", "wearing", "ride"
    assert own_rows(("wearing", "wear", "riding", "eat"), own, True).tolist() == [1, 0, 2, -1]
    assert own_rows(("wearing", "riding"), own).tolist() == [1, -1]
