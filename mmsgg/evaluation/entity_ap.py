"""COCO AP of the entities, by pycocotools.

COCOeval wants a whole data set in memory. Its two steps are called apart here: matching as each
image arrives, and accumulation over the small outcomes.
"""

import contextlib
import io

import numpy as np
from pycocotools import mask as coco
from pycocotools.cocoeval import COCOeval

from mmsgg.evaluation.arrays import entity_scores
from mmsgg.evaluation.matching import Scene

MAX_PER_CLASS = 100
THRESHOLDS = 10
# `hit` and `ignored` have one value per IoU threshold, 0.5 to 0.95.
DETECTION = np.dtype(
    [
        ("label", np.int32),
        ("score", float),
        ("hit", bool, THRESHOLDS),
        ("ignored", bool, THRESHOLDS),
    ]
)


class EntityAp:
    """AP over all sizes, of masks or of boxes as the protocol compares them."""

    def __init__(self) -> None:
        self._coco = COCOeval(iouType="bbox")
        self._coco.params.imgIds, self._coco.params.maxDets = [0], [MAX_PER_CLASS]
        self._coco.params.areaRng = [[0, np.inf]]

    def match(self, scene: Scene) -> dict[str, np.ndarray]:
        """One image's judged detections, and the labels of the entities that it must find."""
        truth, prediction = scene.truth, scene.prediction
        crowd = np.array([e.crowd for e in truth.entities], bool)
        scores = entity_scores([e.score for e in prediction.entities])
        order = np.lexsort((-scores, prediction.labels))
        labels = prediction.labels[order]
        order = order[np.arange(len(order)) - labels.searchsorted(labels) < MAX_PER_CLASS]
        detections = np.zeros(len(order), DETECTION)
        detections["label"], detections["score"] = prediction.labels[order], scores[order]
        if len(order) and len(crowd):
            iou = _iou(scene, crowd)[order]
            # A detection that is near nothing of its class is a false positive without asking.
            near = ((iou >= 0.5) & (detections["label"][:, None] == truth.labels)).any(axis=1)
            for label in set(detections["label"][near].tolist()):
                rows, columns = near & (detections["label"] == label), truth.labels == label
                judged = self._judge(iou[rows][:, columns], crowd[columns])
                detections["hit"][rows] = judged["dtMatches"].T
                detections["ignored"][rows] = judged["dtIgnore"].T
        return {"detections": detections, "entity labels": truth.labels[~crowd]}

    def _judge(self, iou: np.ndarray, crowd: np.ndarray) -> dict:
        """pycocotools' verdict on one class's detections, given by falling score."""
        self._coco.ious[0, 0] = iou
        self._coco._dts[0, 0] = [{"id": i + 1, "score": -i, "area": 1} for i in range(len(iou))]
        self._coco._gts[0, 0] = [
            {"id": i + 1, "area": 1, "ignore": flag, "iscrowd": flag}
            for i, flag in enumerate(crowd.tolist())
        ]
        return self._coco.evaluateImg(0, 0, [0, np.inf], MAX_PER_CLASS)

    def scores(self, per_image: list[np.ndarray], labels: list[np.ndarray]) -> dict[str, float]:
        detections = np.frombuffer(b"".join(d.tobytes() for d in per_image), DETECTION)
        classes, counts = np.unique(np.concatenate(labels), return_counts=True)
        if not len(classes):
            return {}
        # Each class's outcomes stand as one image, on which the limit per image must not act.
        pooled = COCOeval(iouType="bbox")
        pooled.params.imgIds, pooled.params.catIds = [0], classes.tolist()
        pooled.params.areaRng, pooled.params.maxDets = [[0, np.inf]], [len(detections)]
        pooled._paramsEval, pooled.evalImgs = pooled.params, []
        for label, count in zip(classes, counts, strict=True):
            own = detections[detections["label"] == label]
            outcomes = {"dtMatches": own["hit"].T, "dtIgnore": own["ignored"].T}
            pooled.evalImgs += [{"dtScores": own["score"], "gtIgnore": np.zeros(count), **outcomes}]
        with contextlib.redirect_stdout(io.StringIO()):
            pooled.accumulate()
        by_threshold = 100 * pooled.eval["precision"].reshape(THRESHOLDS, -1).mean(axis=1)
        return {
            "entity_AP": float(by_threshold.mean()),
            "entity_AP50": float(by_threshold[0]),
            "entity_AP75": float(by_threshold[5]),
        }


def _iou(scene: Scene, crowd: np.ndarray) -> np.ndarray:
    """COCO's IoU [E, M]: with a crowd, it is the share of the detection that lies on it."""
    if scene.protocol.masks:
        return coco.iou(scene.masks, scene.true_masks, crowd.tolist())
    boxes, true_boxes = (
        np.hstack([b[:, :2], b[:, 2:] - b[:, :2] + 1])
        for b in (scene.prediction.boxes, scene.truth.boxes)
    )
    return coco.iou(boxes, true_boxes, crowd.tolist())
