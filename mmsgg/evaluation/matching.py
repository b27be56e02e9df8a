"""Which predicted triplets of one image hit which true ones."""

from functools import cached_property

import numpy as np

from mmsgg.evaluation.arrays import Labels, entity_scores
from mmsgg.evaluation.merging import merge_masks, relink
from mmsgg.evaluation.overlap import box_iou, enclosing, mask_iou, predicted_rles, true_rles, union
from mmsgg.evaluation.protocols import KS, MIN_IOU, Protocol, find_protocol
from mmsgg.graph import SceneGraph, Vocabulary

# The rank of a true triplet that nothing hits.
MISSED = np.iinfo(np.int16).max
OPEN_IMAGES_MIN_SCORE = 1e-5


class Scene:
    """One image's ground truth (M entities, G triplets) and prediction (E, T) under a protocol.

    The predicted triplets are sorted by falling score. A list, such as `listed`, is an array of L
    indices into them.
    """

    def __init__(
        self,
        truth: SceneGraph,
        prediction: SceneGraph,
        labels: Labels,
        protocol: Protocol,
        any_label: bool = False,
    ) -> None:
        """Masks of different labels are compared only with `any_label`, as that is slow."""
        self.protocol, self.labels = protocol, labels
        self._true_record = truth
        self.truth = labels.truth(truth)
        self.prediction = labels.prediction(prediction)
        if protocol.distinct_truth:
            triplets = self.truth.pairs() * len(labels.predicates) + self.truth.predicates
            self.truth = self.truth.take(np.sort(np.unique(triplets, return_index=True)[1]))
        same = self.truth.labels[:, None] == self.prediction.labels
        self.iou = self._entity_iou(np.ones_like(same) if any_label else same)  # [M, E]
        self.located = self.iou > MIN_IOU if protocol.one_mask_per_object else self.iou >= MIN_IOU
        self.found = self.located & same

    def _entity_iou(self, wanted: np.ndarray) -> np.ndarray:
        if not self.protocol.masks:
            return box_iou(self.truth.boxes[:, None], self.prediction.boxes)
        if not self.protocol.one_mask_per_object:
            return mask_iou(self.true_masks, self.masks, wanted)
        scores = entity_scores([e.score for e in self.prediction.entities])
        keeper, iou = merge_masks(self.masks, scores, self.true_masks, wanted)
        self.prediction = relink(self.prediction, keeper)
        return iou

    @cached_property
    def true_masks(self) -> list:
        return true_rles(self._true_record)

    @cached_property
    def masks(self) -> list:
        return predicted_rles(self.prediction.entities, self._true_record)

    def per_pair(self, limit: int) -> np.ndarray:
        """The list that keeps each pair's `limit` best triplets."""
        pairs = self.prediction.pairs()
        # NumPy sorts 16-bit numbers by radix, several times faster.
        small = len(self.prediction.labels) <= 256
        order = (pairs.astype(np.uint16) if small else pairs).argsort(kind="stable")
        grouped = pairs[order]
        keep = np.ones(len(pairs), bool)
        keep[order[limit:]] = grouped[limit:] != grouped[:-limit]
        return keep.nonzero()[0]

    def unconstrained(self) -> np.ndarray:
        return np.arange(len(self.prediction.scores))

    def recall_list(self) -> np.ndarray:
        """The list whose first K make the protocol's R@K."""
        if not self.protocol.open_images:
            return self.per_pair(1)
        listed = self.per_pair(2)
        return listed[self.prediction.scores[listed] > OPEN_IMAGES_MIN_SCORE]

    def pair_hits(self, listed: np.ndarray) -> np.ndarray:
        """[G, L]: whether a listed triplet joins the entities of a true one."""
        truth, prediction = self.truth, self.prediction
        subjects = self.found.take(prediction.subjects[listed], 1).take(truth.subjects, 0)
        return subjects & self.found.take(prediction.objects[listed], 1).take(truth.objects, 0)

    def hits(self, listed: np.ndarray) -> np.ndarray:
        """[G, L]: whether a listed triplet hits a true one. Hits are not one-to-one."""
        same = self.truth.predicates[:, None] == self.prediction.predicates[listed]
        return same & self.pair_hits(listed)

    def ranks(self, listed: np.ndarray) -> np.ndarray:
        """[G]: the place of each true triplet's first hit, as far as any K looks."""
        return first_hits(self.hits(listed[: KS[-1]]))

    def overlaps(self, listed: np.ndarray, phrase: bool) -> np.ndarray:
        """[G, L]: 0 unless all three labels agree; then the lower IoU of subject and object or,
        for a phrase, the IoU of the regions that hold both."""
        truth, chosen = self.truth, self.prediction.take(listed)
        same = self.labels.codes(truth)[:, None] == self.labels.codes(chosen)
        g, t = same.nonzero()
        ends = truth.subjects[g], truth.objects[g], chosen.subjects[t], chosen.objects[t]
        result = np.zeros(same.shape)
        result[g, t] = self._phrase_iou(*ends) if phrase else self._triplet_iou(*ends)
        return result

    def _triplet_iou(self, *ends: np.ndarray) -> np.ndarray:
        true_subjects, true_objects, subjects, objects = ends
        return np.minimum(self.iou[true_subjects, subjects], self.iou[true_objects, objects])

    def _phrase_iou(self, *ends: np.ndarray) -> np.ndarray:
        if self.protocol.masks:
            a, b = self.true_masks, self.masks
            return np.array(
                [
                    mask_iou([union([a[i], a[j]])], [union([b[k], b[m]])]).item()
                    for i, j, k, m in zip(*ends, strict=True)
                ]
            )
        true, boxes = self.truth.boxes, self.prediction.boxes
        true_subjects, true_objects, subjects, objects = ends
        true_regions = enclosing(true[true_subjects], true[true_objects])
        return box_iou(true_regions, enclosing(boxes[subjects], boxes[objects]))


def first_hits(hits: np.ndarray) -> np.ndarray:
    """The first true column [G] in each row of `hits` [G, L], or MISSED."""
    ranks = np.full(len(hits), MISSED, np.int16)
    if hits.size:
        np.copyto(ranks, hits.argmax(axis=1), "unsafe", where=hits.any(axis=1))
    return ranks


def relation_hits(
    truth: SceneGraph, prediction: SceneGraph, protocol: str = "vg", k: int | None = None
) -> list[tuple[int, int]]:
    """The (predicted, true) positions in `relations` of every hit, by falling score.

    With `k`, only the relations that count for the protocol's R@k can hit; without, all can.
    """
    graphs = (truth, prediction)
    vocabulary = Vocabulary(
        tuple({e.label for graph in graphs for e in graph.entities}),
        tuple({r.predicate for graph in graphs for r in graph.relations}),
    )
    scene = Scene(truth, prediction, Labels(vocabulary), find_protocol(protocol))
    listed = scene.unconstrained() if k is None else scene.recall_list()[:k]
    predicted, true = scene.hits(listed).T.nonzero()
    positions = scene.prediction.positions[listed[predicted]], scene.truth.positions[true]
    return list(zip(positions[0].tolist(), positions[1].tolist(), strict=True))
