"""Recall by entity size and by group, the overlap and rare subsets, and why triplets are missed."""

from collections.abc import Callable

import numpy as np

from mmsgg.evaluation.groups import GROUPS
from mmsgg.evaluation.matches import ImageMeans, Matches, image_mean
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.protocols import KS
from mmsgg.evaluation.scores import RelationScores, at_ks

SMALL_AREA = 64 * 64
SIZES = ("both large", "one small", "both small")
# A triplet's outcome is the first step that it fails.
OUTCOMES = (
    "entity not found",
    "wrong label",
    "pair not proposed",
    "wrong predicate",
    "ranked too low",
    "recalled",
)
_BLOCK = 1000


def analysis_columns(scene: Scene) -> dict[str, np.ndarray]:
    """What the analyses need to know about each of an image's true triplets."""
    truth = scene.truth
    small = (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1) < SMALL_AREA
    found = scene.found.any(axis=1)
    pairs = truth.pairs().tolist()
    overlap = len(set(zip(pairs, truth.predicates.tolist(), strict=True))) > len(set(pairs))
    return {
        "small": small[truth.subjects].astype(np.int8) + small[truth.objects],
        "subject found": found[truth.subjects],
        "object found": found[truth.objects],
        "overlap": np.full(len(pairs), overlap),
    }


def recall_by_size(matches: Matches) -> dict[str, dict]:
    """R@K among the true triplets with no, one and two small entities."""
    small = matches.columns["small"]
    recalls = ImageMeans(matches.image, small, len(SIZES), matches.recalled("R"))(matches.ones)
    return {
        size: {"count": int((small == s).sum()), **at_ks("R", recalls[:, s])}
        for s, size in enumerate(SIZES)
        if s in small
    }


def entity_recall_by_group(
    matches: Matches, entity_groups: np.ndarray, predicate_groups: np.ndarray
) -> dict[str, dict]:
    """The share of true subjects and objects that are detected, pooled, by the group of their
    class and then of their predicate. A cell without any is left out."""
    found = np.append(matches.columns["subject found"], matches.columns["object found"])
    rows = entity_groups[np.append(matches.subject, matches.object)]
    columns = np.tile(predicate_groups[matches.predicate], 2)
    return {
        f"{entity_group} entities": {
            f"{group} predicates": float(100 * found[cell].mean())
            for p, group in enumerate(GROUPS)
            if (cell := (rows == e) & (columns == p)).any()
        }
        for e, entity_group in enumerate(GROUPS)
        if e in rows
    }


def subsets(scores: RelationScores, rare: np.ndarray | None) -> dict[str, dict]:
    """Scores on the images in which a true pair has several predicates, and over the
    predicates that bool `rare` [P] marks. An empty subset is left out."""
    matches, result = scores.matches, {}
    weights = np.zeros_like(matches.ones)
    weights[matches.image[matches.columns["overlap"]]] = 1
    if weights.any():
        names = {"R", "mR", "ngR", "ngmR"}
        chosen = {k: v for k, v in scores(weights).items() if k.partition("@")[0] in names}
        result["overlap"] = {"images": int(weights.sum()), **chosen}
    if rare is not None and rare.any():
        means = np.nan_to_num(scores.by_predicate(matches.ones))[:, rare].mean(axis=1)
        result["rare"] = {"predicates": int(rare.sum()), **scores.named("mR", means)}
    return result


def steps_passed(scene: Scene, listed: np.ndarray) -> np.ndarray:
    """Each true triplet's index [G] into OUTCOMES, without the last step, which depends on K."""
    truth = scene.truth
    steps = np.zeros(len(truth.predicates), np.int8)
    for matched in (scene.located, scene.found):
        steps += matched[truth.subjects].any(axis=1) & matched[truth.objects].any(axis=1)
    steps += _hit_by_any(scene, scene.pair_hits, scene.unconstrained())
    steps += _hit_by_any(scene, scene.hits, listed)
    return steps


def _hit_by_any(scene: Scene, hits: Callable, listed: np.ndarray) -> np.ndarray:
    """[G]: `hits(listed).any(axis=1)` in bounded memory, since this list is not cut at K."""
    hit = np.zeros(len(scene.truth.predicates), bool)
    real, prediction = scene.found.any(axis=0), scene.prediction
    listed = listed[real[prediction.subjects[listed]] & real[prediction.objects[listed]]]
    for start in range(0, len(listed), _BLOCK):
        hit |= hits(listed[start : start + _BLOCK]).any(axis=1)
    return hit


def miss_shares(matches: Matches) -> dict[str, dict[str, float]]:
    """For each outcome and K, its share of the true triplets. Shares are averaged as recall is,
    so they add up to 100 and "recalled" is R@K."""
    shares: dict[str, dict[str, float]] = {name: {} for name in OUTCOMES}
    for k, recalled in zip(KS, matches.recalled("R"), strict=True):
        has_outcome = matches.columns["steps"] + recalled == np.arange(len(OUTCOMES))[:, None]
        means = np.nan_to_num(image_mean(matches.image, has_outcome)(matches.ones))
        for name, (mean,) in zip(OUTCOMES, means.tolist(), strict=True):
            shares[name][f"@{k}"] = mean
    return shares
