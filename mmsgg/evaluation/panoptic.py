"""Panoptic quality, by COCO's rules for crowds and unlabelled pixels."""

import numpy as np

from mmsgg.errors import InputError
from mmsgg.evaluation.arrays import Labels
from mmsgg.evaluation.overlap import (
    mask_area,
    mask_iou,
    predicted_rles,
    shared_pixels,
    true_rles,
    union,
)
from mmsgg.graph import SceneGraph, Vocabulary


def judge_segments(truth: SceneGraph, prediction: SceneGraph, labels: Labels) -> np.ndarray:
    """[N, 2] rows of (label, IoU): one per match, and one with IoU 0 per miss or false positive.

    The prediction's `segments` are judged or, if it has none, its entities.
    """
    place = "entities" if prediction.segments is None else "segments"
    segments = prediction.entities if prediction.segments is None else prediction.segments
    true_labels, own_labels = (labels.entity_labels(e, place) for e in (truth.entities, segments))
    true_masks, masks = true_rles(truth), predicted_rles(segments, truth, place)
    true_areas = _disjoint_areas(true_masks, "the ground truth's entities")
    areas = _disjoint_areas(masks, place)
    crowd = np.array([e.crowd for e in truth.entities], bool)

    shared = shared_pixels(mask_iou(true_masks, masks), true_areas, areas)  # [M, S]
    unlabelled = areas - shared.sum(axis=0)
    iou = shared / np.maximum(true_areas[:, None] + areas - shared - unlabelled, 1)
    same = true_labels[:, None] == own_labels
    matched = same & (iou > 0.5) & ~crowd[:, None]
    excused = unlabelled + (shared * same)[crowd].sum(axis=0) > areas / 2
    false = own_labels[~matched.any(axis=0) & ~excused & (areas > 0)]
    true_iou = (iou * matched).sum(axis=1)[~crowd]
    return np.column_stack(
        [np.append(true_labels[~crowd], false), np.append(true_iou, np.zeros(len(false)))]
    )


def _disjoint_areas(masks: list, place: str) -> np.ndarray:
    areas = mask_area(masks)
    if masks and mask_area([union(masks)])[0] < areas.sum():
        raise InputError(f"{place} have masks that overlap, and PQ needs disjoint segments")
    return areas


def panoptic_quality(per_image: list[np.ndarray], vocabulary: Vocabulary) -> dict[str, float]:
    """PQ, SQ and RQ, each a mean over the classes that occur; also for things and stuff alone."""
    rows = np.concatenate(per_image)
    labels, iou = rows[:, 0].astype(int), rows[:, 1]
    total, hits, errors = (
        np.bincount(labels, values, len(vocabulary.entities)) for values in (iou, iou > 0, iou == 0)
    )
    occurs = hits + errors > 0
    divisor = np.where(occurs, hits + errors / 2, 1)
    per_class = {"PQ": total / divisor, "SQ": total / np.maximum(hits, 1), "RQ": hits / divisor}
    parts = {"": occurs}
    if vocabulary.stuff:
        stuff = np.isin(vocabulary.entities, vocabulary.stuff)
        parts |= {"_things": occurs & ~stuff, "_stuff": occurs & stuff}
    return {
        name + suffix: float(100 * values[chosen].mean())
        for suffix, chosen in parts.items()
        for name, values in per_class.items()
        if chosen.any()
    }
