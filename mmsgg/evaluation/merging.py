"""The strict panoptic protocol's clean-up: one mask per object, one distribution per pair."""

import numpy as np

from mmsgg.evaluation.arrays import GraphArrays
from mmsgg.evaluation.overlap import iou_bound, mask_area, mask_iou, shared_pixels, union
from mmsgg.evaluation.protocols import MIN_IOU

DISCARDED = -1


def merge_masks(
    masks: list, scores: np.ndarray, true_masks: list, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Paints E masks on a canvas by falling score; a painted one absorbs its near-duplicates.

    Returns the entity [E] that stands for each one, or DISCARDED if it had nothing left to
    paint, and the IoU [M, E] of the true masks with what each one painted, where `wanted`.
    """
    keeper = np.full(len(masks), DISCARDED)
    waiting = np.ones(len(masks), bool)
    alike = mask_iou(masks, masks, np.triu(iou_bound(masks) >= MIN_IOU, 1)) >= MIN_IOU
    alike |= alike.T
    kept: list[int] = []
    canvases: list[dict] = []
    areas = [0.0]
    for e in (-scores).argsort(kind="stable").tolist():
        if not waiting[e]:
            continue
        waiting[e] = False
        canvas = union([canvases[-1], masks[e]]) if canvases else masks[e]
        (area,) = mask_area([canvas])
        if area > areas[-1]:
            absorbed = waiting & alike[e]
            keeper[absorbed] = keeper[e] = e
            waiting[absorbed] = False
            kept.append(e)
            canvases.append(canvas)
            areas.append(area)
    # Run lengths cannot be subtracted, but what a mask painted is what the canvas gained.
    true_areas = mask_area(true_masks)
    wanted = wanted[:, kept]
    before_and_after = wanted | np.roll(wanted, -1, axis=1)
    canvas_iou = mask_iou(true_masks, canvases, before_and_after)
    covered = shared_pixels(canvas_iou, true_areas, np.array(areas[1:]))
    shared = np.diff(covered, axis=1, prepend=0) * wanted
    iou = np.zeros((len(true_masks), len(masks)))
    iou[:, kept] = shared / (true_areas[:, None] + np.diff(areas) - shared)
    return keeper, iou


def relink(ranked: GraphArrays, keeper: np.ndarray) -> GraphArrays:
    """Moves triplets to the kept entities. Of pairs that become one, only the best stays."""
    ranked = ranked.take((keeper[ranked.subjects] >= 0) & (keeper[ranked.objects] >= 0))
    moved, old_pairs = ranked.relinked(keeper), ranked.pairs()
    _, best, new_pair = np.unique(moved.pairs(), return_index=True, return_inverse=True)
    return moved.take(old_pairs == old_pairs[best][new_pair])
