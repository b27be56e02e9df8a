"""What would stop a loader hours into a run is refused when the dataset is built."""

import json

import pytest
from PIL import Image

from mmsgg.datasets import SceneGraphDataset, checks
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Vocabulary, write_annotations
from tests.helpers import native_layouts as layouts
from tests.helpers.tiny import tiny_config

LOAD = [{"type": "LoadPicture"}, {"type": "LoadSceneGraph"}, {"type": "PackSceneGraph"}]
MASKED = [LOAD[0], {"type": "LoadSceneGraph", "with_mask": True}, LOAD[2]]


def edit(folder, change):
    labels = json.loads((folder / "train.json").read_text())
    for image in labels["images"]:
        change(image)
    layouts.dump(folder / "train.json", labels)


def test_broken_images_and_wrong_sizes_are_named_together(tmp_path):
    images = layouts.write_own(tmp_path) / "images"
    (images / "3.jpg").write_bytes((images / "3.jpg").read_bytes()[:-300])
    Image.open(images / "6.jpg").resize((64, 48)).save(images / "6.jpg")
    both = r"image '3': .*3\.jpg: .* cannot be read.*\n.*image '6': .*128x96, but .* is 64x48"
    for _ in range(2):
        with pytest.raises(InputError, match=both):
            SceneGraphDataset(tmp_path, "train", LOAD)


@pytest.mark.parametrize("stated", [True, False])
def test_a_malformed_mask_is_refused_if_masks_are_loaded(tmp_path, stated):
    def add_masks(image):
        for entity in image["entities"]:
            size = [48, 256] if image["image_id"] == 7 else [96, 128]
            entity["mask"] = {"size": size, "counts": [0, 96 * 128]}
        if not stated:
            del image["width"], image["height"]

    edit(layouts.write_own(tmp_path), add_masks)
    assert len(SceneGraphDataset(tmp_path, "train", LOAD)) == 6
    with pytest.raises(InputError, match=r"image '7': entity 0: the mask's size is \[48, 256\]"):
        SceneGraphDataset(tmp_path, "train", MASKED)


def test_a_panoptic_png_that_breaks_after_a_check_is_refused(tmp_path):
    SceneGraphDataset(layouts.write_psg(tmp_path), "train", MASKED)
    (tmp_path / "coco/panoptic_train2017/5.png").write_text("")
    with pytest.raises(InputError, match=r"image '5': .*5\.png"):
        SceneGraphDataset(tmp_path, "train", MASKED)


def test_the_check_costs_once_and_again_only_for_what_changed(tmp_path, monkeypatch):
    SceneGraphDataset(layouts.write_own(tmp_path), "train", LOAD)
    decoded, read = [], checks.read_picture
    monkeypatch.setattr(checks, "read_picture", lambda path: decoded.append(path) or read(path))
    with monkeypatch.context() as patch:
        patch.setattr(checks, "_fault", None)
        SceneGraphDataset(tmp_path, "train", LOAD)
    layouts.paint(layouts.scene(11), tmp_path / "images/4.jpg")
    SceneGraphDataset(tmp_path, "train", LOAD)
    edit(tmp_path, lambda image: image.update(width=127))
    with pytest.raises(InputError, match="127x96"):
        SceneGraphDataset(tmp_path, "train", LOAD)
    assert decoded == [str(tmp_path / "images/4.jpg")]


def test_a_damaged_or_unusable_cache_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = layouts.write_own(tmp_path / "data")
    SceneGraphDataset(data, "train", LOAD)
    for file in tmp_path.glob("cache/mmsgg/checked/*"):
        file.write_bytes(b"\x81damaged")
    assert len(SceneGraphDataset(data, "train", LOAD)) == 6
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "train.json"))
    assert len(SceneGraphDataset(data, "train", LOAD)) == 6


def test_a_benchmarks_wrong_size_is_corrected(tmp_path, published):
    images = layouts.write_own(tmp_path) / "images"
    edit(tmp_path, lambda image: image["image_id"] == 2 and image.update(width=96, height=128))
    Image.open(images / "3.jpg").resize((64, 48)).save(images / "3.jpg")
    dataset = SceneGraphDataset(tmp_path, "train", LOAD, test_mode=True)
    swapped, resized = (dataset[index]["data_samples"] for index in (0, 1))
    assert swapped.gt_graph == layouts.scene(2)
    assert (resized.gt_graph.width, resized.gt_graph.height) == (64, 48)
    assert resized.gt_instances.bboxes[3].tolist() == [0, 0, 60, 10]
    assert dataset.get_data_info(0) == {"img_id": "2", "width": 128, "height": 96}


def test_crowded_images_and_classes_without_an_example_are_mentioned(tmp_path):
    data, graphs = layouts.write_own(tmp_path / "data"), layouts.scenes("train")
    graphs[1].entities += [Entity("cup", (i, i, 50, 50)) for i in range(40)]
    names = Vocabulary((*layouts.CLASSES, "yak"), (*layouts.PREDICATES, "eats", "rides"))
    write_annotations(data / "train.json", names, graphs)
    folders = {f"{stage}_dataloader.dataset.data_root": str(data) for stage in ("train", "val")}
    train(tiny_config(tmp_path / "run", **folders, **{"train_cfg.max_iters": 1}))
    log = "".join(path.read_text() for path in tmp_path.glob("run/**/*.log"))
    assert "more entities than the detector's 16 queries: 1 (image '3' has 44)" in log
    assert "1 of the 5 entity classes have no training example: 'yak'" in log
    assert "2 of the 6 predicates have no training example: 'eats', 'rides'" in log
