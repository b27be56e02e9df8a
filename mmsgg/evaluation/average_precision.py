"""Average precision per predicate, as in the Open Images protocol."""

import numpy as np

from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.protocols import KS, MIN_IOU

KINDS = ("rel", "phr")
CANDIDATE = np.dtype([("score", float), ("predicate", np.int32), ("rel", bool), ("phr", bool)])


def judge_candidates(scene: Scene, listed: np.ndarray) -> np.ndarray:
    """An image's candidates, each marked as a true or false positive of both kinds."""
    # The reference drops images without true triplets, and their false positives with them.
    listed = listed[: KS[-1] if len(scene.truth.predicates) else 0]
    candidates = np.zeros(len(listed), CANDIDATE)
    if not len(listed):
        return candidates
    candidates["score"] = scene.prediction.scores[listed]
    candidates["predicate"] = scene.prediction.predicates[listed]
    for kind in KINDS:
        overlaps = scene.overlaps(listed, phrase=kind == "phr")
        close = np.flatnonzero(overlaps.max(axis=0) > MIN_IOU)
        # Each claims its nearest true triplet; the first claim wins, with no second choice.
        _, first = np.unique(overlaps.argmax(axis=0)[close], return_index=True)
        candidates[kind][close[first]] = True
    return candidates


class AveragePrecision:
    """All-point AP over the candidates of N weighted images."""

    def __init__(self, per_image: list[np.ndarray], predicates: int) -> None:
        candidates = np.frombuffer(b"".join(c.tobytes() for c in per_image), CANDIDATE)
        image = np.repeat(np.arange(len(per_image)), [len(c) for c in per_image])
        order = np.lexsort((-candidates["score"], candidates["predicate"]))
        bounds = candidates["predicate"][order].searchsorted(np.arange(1, predicates))
        self._predicates = [
            (image[own], [np.flatnonzero(candidates[kind][own]) for kind in KINDS])
            for own in np.split(order, bounds)
        ]

    def __call__(self, weights: np.ndarray, true_counts: np.ndarray) -> np.ndarray:
        """AP [kinds, P] in percent, given the weighted number [P] of true triplets."""
        sums = np.zeros((len(KINDS), len(true_counts)))
        for p, (image, positives) in enumerate(self._predicates):
            weight = weights[image]
            seen = weight.cumsum()
            for k, positive in enumerate(positives):
                precision = weight[positive].cumsum() / np.maximum(seen[positive], 1)
                envelope = np.maximum.accumulate(precision[::-1])[::-1]
                sums[k, p] = (envelope * weight[positive]).sum()
        return 100 * sums / np.maximum(true_counts, 1)
