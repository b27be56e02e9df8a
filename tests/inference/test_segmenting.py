import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from mmsgg import SceneGraphInferencer, formats, masks
from mmsgg.cli import main
from mmsgg.graph import Entity
from mmsgg.inference.segmenting import _in_box, disjoint_segments
from tests.helpers.stored import MODEL

SHAPE = 30, 40


def block(label, x1, y1, x2, y2):
    pixels = np.zeros(SHAPE, bool)
    pixels[y1:y2, x1:x2] = True
    return Entity(label, (x1, y1, x2, y2), 0.5, masks.encode(pixels))


def areas(segments):
    return [(each.label, int(masks.decode(each.mask, *SHAPE).sum())) for each in segments]


def test_a_hat_wins_over_its_wearer_a_thing_over_stuff_and_stuff_merges():
    entities = [block("hat", 0, 0, 4, 2), block("man", 0, 0, 10, 20), block("man", 0, 0, 10, 20)]
    entities += [block("sky", 8, 0, 12, 2), block("sky", 30, 0, 40, 5)]
    segments = disjoint_segments(entities, SHAPE, ["sky"])
    assert areas(segments) == [("hat", 8), ("man", 192), ("sky", 54)]
    assert segments[2].bbox == (10, 0, 40, 5)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 20), st.integers(1, 9)), max_size=6))
def test_segments_cover_each_masked_pixel_once(squares):
    entities = [block("a", x, y, x + side, y + side) for x, y, side in squares]
    covered, once = (
        sum((masks.decode(each.mask, *SHAPE) for each in group), np.zeros(SHAPE))
        for group in (entities, disjoint_segments(entities, SHAPE))
    )
    assert (once == (covered > 0)).all()


@pytest.mark.parametrize(
    ("value", "box", "area"),
    [(1, (10, 10, 20, 20), 14 * 14), (-1, (10, 10, 20, 20), 100), (1, (-9, 25, 5, 99), 7 * 8)],
)
def test_a_mask_stays_near_its_box_and_is_never_empty(value, box, area):
    logits = np.full((8, 8), value, np.float32)
    assert _in_box(logits, np.array(box, float), np.full(4, 0.2), SHAPE).sum() == area


@pytest.mark.slow
def test_boxes_become_the_masks_of_their_shapes_in_both_commands(tmp_path, capsys):
    image, truth = Image.new("RGB", (300, 200), "white"), Image.new("1", (300, 200))
    for canvas, colour in (image, "red"), (truth, 1):
        ImageDraw.Draw(canvas).ellipse((150, 60, 270, 180), colour)
    ImageDraw.Draw(image).polygon([(20, 120), (120, 120), (70, 20)], "blue")
    (tmp_path / "data/images").mkdir(parents=True)
    image.save(path := tmp_path / "data/images/a.png")
    boxes = [[150, 60, 271, 181], [20, 20, 121, 121]]
    record = {"file_name": "a.png", "entities": [{"label": "cup", "bbox": box} for box in boxes]}
    record["relations"] = [{"subject": 0, "object": 1, "predicate": "near"}]
    (tmp_path / "data/train.json").write_text(json.dumps({"images": [record]}))

    convert = ["data", "convert", str(tmp_path / "data"), "--masks", "--out", str(tmp_path / "out")]
    assert main(convert) == 0 and main(convert) == 1
    (labelled,) = formats.read(tmp_path / "out/train.json")
    circle, triangle = (masks.decode(each.mask, 200, 300) for each in labelled.entities)
    assert (circle & truth).sum() / (circle | truth).sum() > 0.95
    assert triangle.sum() == pytest.approx(5000, rel=0.1)

    shutil.rmtree(tmp_path / "out")
    options = ["--model", MODEL, "--boxes", tmp_path / "data/train.json", "--out", tmp_path / "out"]
    assert main(["predict", str(path), "--masks", "--draw", *map(str, options)]) == 0
    (graph,) = SceneGraphInferencer(MODEL)(path, boxes=[boxes], masks=True)
    written = json.loads((tmp_path / "out/graphs.jsonl").read_bytes())
    expected = [each.mask.counts for each in labelled.entities]
    assert [each["mask"]["counts"] for each in written["segments"]] == expected
    assert [each.mask.counts for each in graph.entities] == expected
