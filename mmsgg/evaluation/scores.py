"""The relation scores of a data set, from its matches."""

from collections.abc import Iterable, Sequence

import numpy as np

from mmsgg.evaluation.average_precision import KINDS, AveragePrecision
from mmsgg.evaluation.groups import GROUPS
from mmsgg.evaluation.matches import ImageMeans, Matches, image_mean
from mmsgg.evaluation.protocols import KS, Protocol


def at_ks(name: str, values: Iterable[float]) -> dict[str, float]:
    return {f"{name}@{k}": float(value) for k, value in zip(KS, values, strict=True)}


class RelationScores:
    """Called with one weight per image, gives every relation score by name.

    A score that is undefined, as zR is without unseen triplets, is NaN.
    """

    def __init__(
        self,
        matches: Matches,
        protocol: Protocol,
        predicates: int,
        groups: np.ndarray | None,
        unseen: np.ndarray | None,
    ) -> None:
        """`groups` [P] indexes GROUPS; `unseen` is bool [G]."""
        self.matches, self.protocol, self.groups = matches, protocol, groups
        self.predicates, self.unseen = predicates, unseen
        self.lists = [prefix for prefix in ("", "ng", "phr") if f"{prefix}R" in matches.columns]
        self.recalled = np.vstack([matches.recalled(f"{prefix}R") for prefix in self.lists])
        for_mean = self.recalled.copy()
        if protocol.open_images:
            for_mean[: len(KS)] = matches.recalled("mR")
            self.precision = AveragePrecision(matches.parts("candidates"), predicates)
        self.recall = image_mean(matches.image, self.recalled)
        self.by_predicate = ImageMeans(matches.image, matches.predicate, predicates, for_mean)
        self.zero_shot = None
        if unseen is not None:
            self.zero_shot = image_mean(matches.image, self.recalled, unseen)

    def __call__(self, weights: np.ndarray) -> dict[str, float]:
        recall = np.nan_to_num(self.recall(weights)[:, 0])
        by_predicate = self.by_predicate(weights)
        present = np.isfinite(by_predicate[0]).sum()
        by_predicate = np.nan_to_num(by_predicate)
        total = by_predicate.sum(axis=1)
        mean = total / max(self.predicates, 1)
        scores = self.named("R", recall) | self.named("mR", mean)
        if self.protocol.one_mask_per_object:
            scores |= self.named("mR_present", total / max(present, 1))
        if self.zero_shot:
            scores |= self.named("zR", self.zero_shot(weights)[:, 0])
        if self.protocol.open_images:
            scores |= self._open_images(weights)
        else:
            both = recall + mean
            scores |= self.named("hR", 2 * recall * mean / np.where(both, both, 1))
            scores |= self.named("M", both / 2)
        at_last_k = by_predicate[len(KS) - 1 :: len(KS)]
        for g, group in enumerate(GROUPS):
            if self.groups is not None and g in self.groups:
                for prefix, recalls in zip(self.lists, at_last_k, strict=True):
                    scores[f"{group}_{prefix}mR@{KS[-1]}"] = float(recalls[self.groups == g].mean())
        return scores

    def per_predicate(self, names: Sequence[str]) -> dict[str, dict]:
        """Each predicate's count of true triplets, group and scores; 0 if it is absent."""
        ones = self.matches.ones
        counts = self._true_counts(ones)
        recalls = np.nan_to_num(self.by_predicate(ones))
        rows: list[dict] = [
            {"count": int(count), **self.named("R", recall)}
            for count, recall in zip(counts, recalls.T, strict=True)
        ]
        if self.groups is not None:
            for row, group in zip(rows, self.groups, strict=True):
                row["group"] = GROUPS[group]
        if self.protocol.open_images:
            for row, values in zip(rows, self.precision(ones, counts).T.tolist(), strict=True):
                row |= {f"AP_{kind}": value for kind, value in zip(KINDS, values, strict=True)}
        return dict(zip(names, rows, strict=True))

    def named(self, name: str, values: np.ndarray) -> dict[str, float]:
        """Names one value per list and K, as in "ngmR@50"."""
        scores: dict[str, float] = {}
        for prefix, row in zip(self.lists, values.reshape(-1, len(KS)), strict=True):
            scores |= at_ks(prefix + name, row)
        return scores

    def _true_counts(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.matches.predicate, weights[self.matches.image], self.predicates)

    def _open_images(self, weights: np.ndarray) -> dict[str, float]:
        counts = self._true_counts(weights)
        total = max(counts.sum(), 1)
        pooled = 100 * (self.recalled[: len(KS)] @ weights[self.matches.image]) / total
        scores = at_ks("microR", pooled)
        precision = self.precision(weights, counts)
        for name, score, means in (
            ("wmAP", "score_wtd", precision @ counts / total),
            ("mAP", "score_unweighted", precision.mean(axis=1)),
        ):
            scores |= {f"{name}_{kind}": float(v) for kind, v in zip(KINDS, means, strict=True)}
            scores[score] = float(0.2 * scores["microR@50"] + 0.4 * means.sum())
        return scores
