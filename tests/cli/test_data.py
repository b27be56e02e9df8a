import json
from pathlib import Path

import pytest
from PIL import Image

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.graph import Relation, write_annotations
from tests.helpers import native_layouts as layouts

CONFIGS = Path(__file__).parents[2] / "configs/_base_/datasets"


@pytest.fixture
def data(capsys):
    def run(*words):
        status = main(["data", *map(str, words), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out or "null"), err

    return run


def test_check_lists_every_problem_of_every_split(data, tmp_path):
    assert data("check", layouts.write_own(tmp_path))[1]["problems"] == []
    graphs = layouts.scenes("train")
    graphs[0].relations[1].object = 9
    graphs[0].file_name = "gone.jpg"
    graphs[1].width = 500
    graphs[2].relations += [Relation(1, 1, "on"), Relation(0, 1, "near")]
    graphs[3].entities[0].bbox = (0, 0, 400, 9)
    graphs[4].file_name = "8.jpg"
    picture = tmp_path / "images/7.jpg"
    picture.write_bytes(picture.read_bytes()[:900])
    write_annotations(tmp_path / "train.json", layouts.VOCABULARY, graphs)
    write_annotations(tmp_path / "val.json", layouts.VOCABULARY, [])
    expected = [
        ("2", "error", "object 9"),
        ("2", "error", "gone.jpg is missing"),
        ("3", "error", "500x96"),
        ("4", "warning", "both its subject and its object"),
        ("4", "warning", "repeats relation 0"),
        ("5", "warning", "passes the picture's edge"),
        ("7", "error", "cannot be read"),
        (None, "error", "no images"),
        ("8", "warning", "in the train split too"),
    ]
    status, result, err = data("check", tmp_path)
    for problem, (image, level, words) in zip(result["problems"], expected, strict=True):
        assert (problem["image"], problem["level"]) == (image, level) and words in problem["cause"]
    assert status == 1 and "train.json: image '2'" in err and err.count("\n") == 1


def test_names_that_look_alike_are_an_error_unless_both_are_listed(data, tmp_path):
    entities = [{"label": name, "bbox": [0, 0, 9, 9]} for name in ("Cup", "cup ")]
    image = {"image_id": 1, "entities": entities, "relations": []}
    for lists, expected in (({}, 1), ({"entity_classes": ["Cup", "cup "]}, 0)):
        layouts.dump(tmp_path / "x.json", {"images": [image], **lists})
        status, result, _ = data("check", tmp_path / "x.json")
        assert status == expected and "'Cup' and 'cup '" in result["problems"][0]["cause"]


def test_stats_counts_the_file_as_it_is(data, tmp_path):
    result = data("stats", layouts.write_gqa(tmp_path), "--plot", tmp_path / "tail.png")[1]
    assert [result[key] for key in ("images", "entities", "relations", "pairs")] == [9, 36, 36, 27]
    assert result["percent_of_pairs_with_several"] == 33.33
    assert result["splits"]["test"]["predicate_counts"] == dict.fromkeys(layouts.PREDICATES, 2)
    assert Image.open(tmp_path / "tail.png").width > 100
    assert data("stats", layouts.write_own(tmp_path / "own", ["train"]))[1]["images"] == 6


def test_show_draws_labels_before_and_after_the_transforms(data, tmp_path):
    words = ["show", layouts.write_psg(tmp_path), "--out", tmp_path / "out"]
    (file,) = data(*words, "--image", "3")[1]["files"]
    plain = Path(file).read_bytes()
    assert data(*words, "--image", "3", "--config", CONFIGS / "psg.py")[1]["files"] == [file]
    assert Path(file).read_bytes() != plain
    assert "no image '77'" in data(*words, "--image", "77")[2]


def test_convert_applies_a_config_and_overwrites_nothing(data, tmp_path):
    out = tmp_path / "gt.json.gz"
    words = ["convert", layouts.write_gqa(tmp_path), "--split", "test", "--out", out]
    result = data(*words, "--config", CONFIGS / "gqa.py")[1]
    assert result["splits"]["test"]["dropped"] == {"relations": 4}
    assert "exists already" in data(*words)[2]
    assert formats.read(out).predicate_counts().tolist() == [2, 2, 0, 0]


def test_convert_keeps_apart_two_pictures_with_one_name(data, tmp_path):
    source = layouts.write_vrd(tmp_path / "vrd")
    (source / "sg_test_images/8.jpg").rename(source / "sg_test_images/2.jpg")
    labels = source / "annotations_test.json"
    labels.write_text(labels.read_text().replace("8.jpg", "2.jpg"))
    assert data("convert", source, "--out", tmp_path / "out")[0] == 0
    for split in ("train", "test"):
        before, after = formats.read(source, split), formats.read(tmp_path / "out", split)
        assert after[0].key == "2.jpg"
        assert after.picture_path(0).read_bytes() == before.picture_path(0).read_bytes()


def test_a_conversion_that_fails_leaves_no_split_behind(data, tmp_path):
    (layouts.write_openimages_csv(tmp_path) / "test/9.jpg").unlink()
    words = ["convert", tmp_path, "--out", tmp_path / "out"]
    assert "9.jpg" in data(*words)[2] and not list(tmp_path.glob("out/*.json"))
    assert data(*words, "--skip-missing")[1]["splits"]["test"]["images"] == 1


def test_the_example_of_the_guide_has_no_problem(data, tmp_path):
    guide = (CONFIGS.parents[2] / "docs/own-labels.md").read_text(encoding="utf-8")
    labels = json.loads(guide.split("```json")[1].split("```")[0])
    layouts.dump(tmp_path / "train.json", labels)
    (tmp_path / "images").mkdir()
    for image in labels["images"]:
        Image.new("RGB", (640, 480)).save(tmp_path / "images" / image["file_name"])
    status, result, _ = data("check", tmp_path)
    assert (status, result["images"], result["problems"]) == (0, 2, [])
