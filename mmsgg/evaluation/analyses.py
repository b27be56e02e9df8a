"""The papers' analyses: recall by entity size, entity recall by group, overlap and rare subsets."""

import numpy as np

from mmsgg.evaluation.averages import ImageMeans
from mmsgg.evaluation.groups import GROUPS
from mmsgg.evaluation.matches import Matches
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.scores import RelationScores, at_ks

SMALL_AREA = 64 * 64
SIZES = ("both large", "one small", "both small")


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
