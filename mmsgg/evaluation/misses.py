"""Why each true triplet was missed."""

from collections.abc import Callable

import numpy as np

from mmsgg.evaluation.averages import image_mean
from mmsgg.evaluation.matches import Matches
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.protocols import KS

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


def steps_passed(scene: Scene, listed: np.ndarray) -> np.ndarray:
    """[G] indices into OUTCOMES, short of the last step, which depends on K."""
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
