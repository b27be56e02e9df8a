"""Entity AP, panoptic quality and the checks on masks."""

import numpy as np
import pytest
from msgspec.structs import replace
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.evaluation import overlap
from mmsgg.graph import Rle
from tests.helpers.scenes import CAT, DOG, SIDE, entity, graph, reference_case, score


def coco_data(graphs, classes):
    annotations = []
    for image, one in enumerate(graphs):
        for e in one.entities:
            x1, y1, x2, y2 = e.bbox
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": classes.index(e.label),
                    "bbox": [x1, y1, x2 - x1 + 1, y2 - y1 + 1],
                    "segmentation": masks.to_coco(e.mask, 0, 0),
                    "area": 1,
                    "iscrowd": e.crowd,
                    "score": e.score,
                }
            )
    data = COCO()
    data.dataset = {
        "images": [{"id": i, "width": 0, "height": 0} for i in range(len(graphs))],
        "categories": [{"id": i} for i in range(len(classes))],
        "annotations": annotations,
    }
    data.createIndex()
    return data


@pytest.mark.parametrize(("protocol", "kind"), [("vg", "bbox"), ("psg", "segm")])
def test_entity_ap_equals_a_whole_pycocotools_run(protocol, kind):
    vocabulary, pairs = reference_case("psg")
    pairs = [
        (replace(t, entities=[replace(e, crowd=i == 2) for i, e in enumerate(t.entities)]), p)
        for t, p in pairs[:40]
    ]
    sides = (coco_data(side, vocabulary.entities) for side in zip(*pairs, strict=True))
    reference = COCOeval(*sides, kind)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    result = score(*pairs, vocabulary=vocabulary, protocol=protocol, entity_ap=True)
    ours = [result[f"entity_AP{suffix}"] for suffix in ("", "50", "75")]
    assert min(ours) > 10 and ours == pytest.approx(100 * reference.stats[:3])


def quality(true, segments):
    prediction = replace(graph([]), segments=segments)
    return score((graph(true), prediction), protocol="psg", panoptic_quality=True)


def test_pq_averages_over_the_classes_that_occur():
    sky = entity("sky", (0, 10, 10, 24))
    stray = entity("cat", (0, 10, 10, 12))
    result = quality([CAT, sky], [entity("cat", (0, 0, 10, 8)), stray])
    things = [result[f"{name}_things"] for name in ("PQ", "SQ", "RQ")]
    assert things == pytest.approx([80 / 1.5, 80, 100 / 1.5])
    assert (result["PQ_stuff"], result["PQ"]) == pytest.approx((0, 40 / 1.5))


def test_pq_forgives_unlabelled_pixels_and_crowds_of_the_same_class():
    true = [CAT, replace(DOG, crowd=True)]
    assert (
        quality(true, [entity("cat", (0, 0, 24, 10)), entity("sky", (0, 12, 9, 20))])["PQ"] == 100
    )
    assert quality(true, [CAT, DOG])["PQ"] == 100
    assert quality(true, [CAT, entity("sky", DOG.bbox)])["PQ"] == 50


def test_pq_refuses_overlapping_segments():
    with pytest.raises(InputError, match="overlap"):
        quality([CAT], [CAT, CAT])


def test_the_bound_that_spares_comparisons_is_never_too_low():
    rng = np.random.default_rng(0)
    shapes = rng.random((300, 4, 5)) < rng.random((300, 1, 1)) ** 2
    encoded = [masks.to_coco(masks.encode(pixels), 4, 5) for pixels in shapes]
    assert (overlap.iou_bound(encoded) >= overlap.mask_iou(encoded, encoded)).all()


def test_every_form_of_mask_scores_alike():
    truth = graph([CAT, DOG], (0, 1, "on"))
    runs = Rle((SIDE, SIDE), [0, *[10, 14] * 9, 10, 14 + 14 * SIDE])
    for mask in (runs, [[0, 0, 10, 0, 10, 10, 0, 10]]):
        prediction = graph([replace(CAT, mask=mask), DOG], (0, 1, "on", 1))
        result = score((truth, prediction), protocol="psg", panoptic_quality=True)
        assert (result["R@20"], result["PQ"]) == (100, 100)


@pytest.mark.parametrize(
    "mask",
    [
        *(Rle((SIDE, SIDE), c) for c in ("", "5", "é", "o" * 30, CAT.mask.counts[:-1], [5], [-1])),
        *([], [[0, 0, 5, 5]], [[0, 0, 5, 5, 1e12, 0]], None),
    ],
)
def test_a_damaged_mask_is_named_before_pycocotools_sees_it(mask):
    with pytest.raises(InputError, match=r"entities\[1\]"):
        score((graph([CAT]), graph([CAT, replace(CAT, mask=mask)])), protocol="psg")
