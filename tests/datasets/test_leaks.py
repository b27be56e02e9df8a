"""No image that a model is scored on is also trained on."""

import shutil
from copy import deepcopy

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.datasets import SceneGraphDataset, leaks
from mmsgg.engine import runs
from mmsgg.errors import InputError
from mmsgg.graph import Entity, write_annotations
from mmsgg.registry import DATASETS
from tests.helpers import native_layouts as layouts
from tests.helpers.tiny import tiny_config

LOAD = [{"type": "LoadPicture"}]


def ids(labels):
    return [labels.key(index) for index in range(len(labels))]


def training_ids(folder, **options):
    return ids(SceneGraphDataset(folder, "train", LOAD, **options).annotations)


@pytest.fixture
def messages(monkeypatch):
    said = []
    monkeypatch.setattr(leaks, "print_log", lambda message, *_: said.append(message))
    return said


def test_a_validation_file_equal_to_the_training_file_is_refused(tmp_path, capsys):
    data = layouts.write_own(tmp_path / "data")
    shutil.copy(data / "train.json", data / "val.json")
    places = ["--data", str(data), "--work-dir", str(tmp_path / "run")]
    assert main(["train", "dsgg_tiny_shapes", "--smoke", *places]) == 1
    assert "all of its 6 training images are validation or test images" in capsys.readouterr().err
    assert len(training_ids(data, holdout=0.34)) == 4  # A holdout takes the place of val.json.


def test_the_copies_of_held_out_images_leave_training_with_a_count(tmp_path, messages):
    graphs = []
    for number in range(10):
        for name in f"{number}.png", f"{number} (1).png":
            graphs.append(replace(layouts.scene(number), image_id=None, file_name=name))
            layouts.paint(graphs[-1], tmp_path / "images" / name)
    write_annotations(tmp_path / "train.json", layouts.VOCABULARY, graphs)
    held = [name[0] for name in ids(formats.read(tmp_path, "val"))]
    assert len(set(held)) == 2
    assert sorted(name[0] for name in training_ids(tmp_path)) == sorted(
        2 * [*set("0123456789") - set(held)]
    )
    assert "2 of 18 images leave training" in messages[0]


def test_the_same_pixels_in_another_format_or_the_test_split_are_found(tmp_path):
    images = layouts.write_own(tmp_path) / "images"
    Image.open(images / "1.jpg").save(images / "3.jpg", "PNG")
    shutil.copy(images / "9.jpg", images / "6.jpg")
    assert training_ids(tmp_path) == ["2", "4", "5", "7"]


def test_a_resized_photograph_is_a_copy_and_a_drawing_with_a_small_change_is_not(tmp_path):
    images, rng = layouts.write_own(tmp_path) / "images", np.random.default_rng(0)
    photograph, other = map(Image.fromarray, rng.integers(256, size=(2, 9, 12, 3), dtype=np.uint8))
    photograph.resize((256, 192)).save(images / "8.jpg", quality=90)
    photograph.resize((128, 96)).save(images / "2.jpg", quality=90, subsampling=0)
    other.resize((128, 96)).save(images / "3.jpg")
    drawing = np.array(Image.open(images / "1.jpg"))
    drawing[90, 60] = 255
    Image.fromarray(drawing).save(images / "4.jpg", "PNG")
    assert training_ids(tmp_path) == ["3", "4", "5", "6", "7"]


def test_a_published_split_stays_as_it_is(tmp_path, published):
    images = layouts.write_own(tmp_path) / "images"
    shutil.copy(images / "1.jpg", images / "2.jpg")
    assert training_ids(tmp_path) == ["2", "3", "4", "5", "6", "7"]


def test_images_that_are_scored_in_another_folder_leave_every_training_part(tmp_path):
    ours, theirs = (layouts.write_own(tmp_path / name) for name in ("ours", "theirs"))
    shutil.copy(theirs / "images/5.jpg", ours / "images/1.jpg")
    cfg = tiny_config()
    runs.use_data(cfg, ours)
    first = cfg.train_dataloader.dataset
    second = deepcopy(first) | {"data_root": str(theirs)}
    cfg.train_dataloader.dataset = {"type": "ConcatDataset", "datasets": [first, second]}
    dataset = DATASETS.build(runs.with_checked_data(cfg).train_dataloader.dataset)
    assert ids(dataset.annotations) == 2 * ["2", "3", "4", "6", "7"]


def test_training_on_the_validation_split_that_is_scored_is_refused(tmp_path):
    cfg = tiny_config(**{"train_dataloader.dataset.split": "val"})
    runs.use_data(cfg, layouts.write_own(tmp_path))
    with pytest.raises(InputError, match="none is left to train on"):
        DATASETS.build(runs.with_checked_data(cfg).train_dataloader.dataset)


def test_extra_labels_lose_held_out_images_by_id_entities_or_pixels(tmp_path, messages):
    data, extra = layouts.write_own(tmp_path / "data"), tmp_path / "extra"
    graphs = [replace(layouts.scene(20 + i), image_id=f"extra {i}") for i in range(4)]
    graphs[0].image_id = 1
    graphs[1].entities = [Entity(e.label, e.bbox) for e in formats.read(data, "test")[0].entities]
    write_annotations(extra / "train.json", layouts.VOCABULARY, graphs)
    shutil.copy(data / "images/9.jpg", extra / graphs[2].file_name)
    (kept,) = SceneGraphDataset(data, "train", LOAD, extra_labels=str(extra)).extra_labels
    assert ids(kept) == ["extra 3"] and "3 of 4 images leave training" in messages[0]
