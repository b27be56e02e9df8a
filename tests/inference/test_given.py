import shutil

import numpy as np
import pytest

from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.inference.given import read_given
from mmsgg.inference.inputs import find_pictures
from tests.helpers import native_layouts as layouts
from tests.helpers.native_layouts import HEIGHT, WIDTH, dump

BOX, POLYGON = [4, 6, 30, 40], [[4, 6, 30, 6, 30, 40]]
OTHERS = [layouts.boxes_as_coco, layouts.boxes_as_yolo, layouts.as_label_studio]


@pytest.fixture
def given(tmp_path):
    """What the records give to in/x.png and to in/sub/x.png."""
    for name in "in/x.png", "in/sub/x.png":
        layouts.paint(layouts.scene(1), tmp_path / name)

    def read(*images):
        dump(tmp_path / "boxes.json", {"images": images})
        return read_given(tmp_path / "boxes.json", find_pictures(tmp_path / "in"))[::-1]

    return read


@pytest.mark.parametrize("name", ["sub\\x.png", "./sub/x.png", "in/sub/x.png"])
def test_a_record_serves_its_own_image_alone_and_keeps_its_masks(given, name):
    top, below = given(
        {"file_name": name, "entities": [{"bbox": BOX, "mask": POLYGON}, {"bbox": BOX}]}
    )
    assert (top, below.labels, below.masks) == (None, None, [POLYGON, None])
    assert below.checked_boxes(WIDTH, HEIGHT).tolist() == [BOX, BOX]


def test_an_image_does_not_borrow_the_boxes_of_its_namesake(given):
    top, below = given({"file_name": "x.png", "entities": [{"bbox": BOX, "label": "cup"}]})
    assert (top.labels, top.masks, below) == (["cup"], None, None)


@pytest.mark.parametrize(
    ("image", "entity", "message"),
    [
        ({"width": 2 * WIDTH, "height": 2 * HEIGHT}, {}, "say 256x192, but the picture is 128x96"),
        ({}, {"bbox": [0.1, 0.2, 0.9, 1.01]}, "fractions"),
        ({}, {"bbox": [30, 6, 4, 40]}, "reversed"),
        ({}, {"mask": {"size": [2, 2], "counts": [1, 3]}}, "the mask's size is"),
    ],
)
def test_every_command_refuses_the_same_file(given, image, entity, message, tmp_path, capsys):
    entities = [{"label": "cup", "bbox": BOX} | entity]
    with pytest.raises(InputError, match=message):
        record = {"file_name": "in/x.png", "entities": entities, "relations": []} | image
        given(record)[0].checked_boxes(WIDTH, HEIGHT)
    for action, *options in ["check"], ["show", "--out"], ["convert", "--out"]:
        words = [action, tmp_path / "boxes.json", *options, *[tmp_path / "out"] * len(options)]
        assert main(["data", *map(str, words)]) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize("write", [*layouts.WRITERS.values(), *OTHERS])
def test_any_format_gives_boxes_to_its_images_and_to_copies_of_them(write, tmp_path):
    (picture,) = write(tmp_path / "data").rglob("8.jpg")
    copy = tmp_path / "copy" / picture.relative_to(tmp_path / "data")
    shutil.copytree(picture.parent, copy.parent)
    for path in picture, copy:
        (given,) = read_given(tmp_path / "data", find_pictures(path))
        entities = layouts.scene(8).entities
        assert given.labels == [entity.label for entity in entities]
        assert np.allclose(given.checked_boxes(WIDTH, HEIGHT), [e.bbox for e in entities])


def test_a_detectors_output_needs_no_names(tmp_path):
    layouts.paint(layouts.scene(1), picture := tmp_path / "photos/000139.png")
    (text := tmp_path / "run/labels/000139.txt").parent.mkdir(parents=True)
    text.write_text("17 0.5 0.5 0.25 0.5 0.9\n")
    results = [{"image_id": 139, "category_id": 17, "bbox": [48, 24, 32, 48], "score": 0.9}]
    dump(tmp_path / "results.json", results)
    for path in text, text.parent, text.parent.parent, tmp_path / "results.json":
        (given,) = read_given(path, find_pictures(picture))
        assert given.labels is None
        assert given.checked_boxes(WIDTH, HEIGHT).tolist() == [[48, 24, 80, 72]]
