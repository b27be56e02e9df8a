"""How far scores would move on another sample of images."""

from collections.abc import Sequence

import numpy as np

from mmsgg.evaluation.scores import RelationScores

MAX_RESAMPLES = 100_000


def _resample(systems: Sequence[RelationScores], count: int) -> list[dict[str, np.ndarray]]:
    """Each system's defined scores on the same `count` resamples of the counted images."""
    sizes = systems[0].matches.sizes
    counted = np.flatnonzero(sizes)
    generator = np.random.default_rng(0)
    rows: list[list[dict[str, float]]] = [[] for _ in systems]
    for _ in range(count):
        drawn = generator.choice(counted, len(counted))
        weights = np.bincount(drawn, minlength=len(sizes)).astype(float)
        for row, system in zip(rows, systems, strict=True):
            row.append(system(weights))
    tables = [{name: np.array([r[name] for r in row]) for name in row[0]} for row in rows]
    return [{k: v[np.isfinite(v)] for k, v in t.items() if np.isfinite(v).any()} for t in tables]


def _interval(values: np.ndarray) -> dict[str, float]:
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return {"low": low, "high": high}


def intervals(scores: RelationScores, resamples: int) -> dict[str, dict[str, float]]:
    """The 95% percentile interval of each score."""
    (table,) = _resample([scores], resamples)
    return {name: _interval(values) for name, values in table.items()}


def paired_comparison(
    scores: RelationScores, baseline: RelationScores, resamples: int
) -> dict[str, dict[str, float]]:
    """Each score's difference from the baseline's on the same images, with its 95% interval
    and a two-sided p-value."""
    ours, theirs = _resample([scores, baseline], resamples)
    value, base = scores(scores.matches.ones), baseline(baseline.matches.ones)
    result = {}
    for name in ours:
        differences = ours[name] - theirs[name]
        rarer_sign = min((differences <= 0).sum(), (differences >= 0).sum())
        result[name] = {
            "baseline": base[name],
            "difference": value[name] - base[name],
            **_interval(differences),
            "p": min(1.0, float(2 * (rarer_sign + 1) / (len(differences) + 1))),
        }
    return result
