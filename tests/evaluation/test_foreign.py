import io
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.evaluation import Evaluator, Options, match_file
from mmsgg.graph import Annotations
from tests.helpers.scenes import CAT, DOG, SIDE, VOCABULARY, graph

TRUTH = graph([CAT, DOG], (0, 1, "near"), (1, 0, "under"), key="7")
TRUTH.file_name = "val/7.jpg"
SGBENCH = {
    "id": "7",
    "bboxes": [DOG.bbox, CAT.bbox],
    "categories": [1, 0],
    "triplets": [[1, 0, 1], [0, 1, 0], [0, 1, 2]],
}
# In the pixels of a 600x600 image. The last box is a poor guess with a confident predicate.
BENCHMARK = {
    "bbox": [[25 * x for x in box] for box in (CAT.bbox, DOG.bbox, (0, 20, 2, 22))],
    "bbox_labels": [2, 1, 1],
    "bbox_scores": [0.9, 0.8, 0.1],
    "rel_pairs": [[2, 0], [0, 1], [1, 0]],
    "rel_labels": [1, 2, 3],
    "rel_scores": [0.9, 0.6, 0.5],
    "rel_all_scores": [[0, 0.9, 0, 0.1], [0.2, 0.1, 0.6, 0.1], [0.1, 0.3, 0.1, 0.5]],
}
INFO = {
    "idx_to_files": ["/home/a/val/7.jpg"],
    "ind_to_classes": ["__background__", "dog", "cat"],
    "ind_to_predicates": ["__background__", "under", "near", "on"],
}


def matched(path, content=None, protocol="vg"):
    if content is not None:
        path.write_text(json.dumps(content, indent=1))
        path.with_name("custom_data_info.json").write_text(json.dumps(INFO))
    evaluator = Evaluator(VOCABULARY, Options(protocol))
    file = match_file(evaluator, Annotations(VOCABULARY, [TRUTH]), path)
    return evaluator.result(file.records), next(file.read())[1]


def test_sgbench_is_recognised_whichever_key_comes_first(tmp_path):
    plain = matched(tmp_path / "a.json", {"images": [SGBENCH]})
    assert matched(tmp_path / "b.json", {"model": "mine", "images": [SGBENCH]}) == plain


@pytest.mark.parametrize("as_its_code_reads", [False, True])
def test_sgbench_triplets_count_in_their_order(tmp_path, as_its_code_reads):
    image = dict(SGBENCH)
    if as_its_code_reads:
        pairs = zip(image.pop("categories"), image.pop("bboxes"), strict=True)
        image["annotation"] = [{"category": c, "bbox": [*box, 0.5]} for c, box in pairs]
    result, _ = matched(tmp_path / "results.json", {"version": 1, "images": [image]})
    assert (result["R@20"], result["ngR@20"]) == (50, 100)


def test_sgbench_masks_come_from_its_archive(tmp_path):
    dog, cat = (Image.fromarray(masks.decode(e.mask, SIDE, SIDE).view("u1")) for e in (DOG, CAT))
    dog.save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=[cat])
    image = SGBENCH | {"bboxes": [], "seg_filename": "7.tiff"}
    with zipfile.ZipFile(tmp_path / "results.zip", "w") as archive:
        archive.writestr("triplets.json", json.dumps({"version": 1, "images": [image]}))
        archive.writestr("7.tiff", tiff.getvalue())
    result, read = matched(tmp_path / "results.zip", protocol="psg-strict")
    assert result["R@20"] == 50
    assert [(e.bbox, e.mask) for e in read.entities] == [(e.bbox, e.mask) for e in (DOG, CAT)]


def test_scene_graph_benchmarks_boxes_are_scaled_back_and_its_scores_multiplied(tmp_path):
    result, read = matched(tmp_path / "custom_prediction.json", {"0": BENCHMARK})
    assert (result["R@20"], result["ngR@20"]) == (50, 100)
    assert read.entities[1].bbox == pytest.approx(DOG.bbox)
    best = max(read.relations, key=lambda relation: relation.score)
    assert (best.subject, best.predicate, best.score) == (0, "near", pytest.approx(0.432))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"images": [SGBENCH | {"categories": [1, 3]}]}, "record 1: it has class number 3, but"),
        ({"images": [SGBENCH | {"categories": [1]}]}, "1 categories but 2 boxes"),
        ({"version": 2, "images": [SGBENCH]}, "sgbench's version 2"),
        ({"1": BENCHMARK}, "image number 1"),
        ({"0": BENCHMARK | {"bbox": [[0, 0, 800, 9]] * 3}}, "outside 600x600.*MIN_SIZE_TEST"),
        ({"0": BENCHMARK | {"rel_pairs": [[0, -1]] * 3}}, "box number -1"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"p.json.*{message}"):
        matched(tmp_path / "p.json", content)


VALUES = st.recursive(st.integers(-1, 3) | st.floats() | st.none(), st.lists, max_leaves=6)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=60)
@given(st.sampled_from([*SGBENCH, *BENCHMARK]), VALUES)
def test_any_value_gives_a_score_or_a_message(tmp_path, key, value):
    content = {"0": BENCHMARK | {key: value}}
    if key in SGBENCH:
        content = {"images": [SGBENCH | {key: value}]}
    try:
        assert 0 <= matched(tmp_path / "p.json", content)[0]["R@20"] <= 100
    except InputError as error:
        assert "p.json" in str(error)
