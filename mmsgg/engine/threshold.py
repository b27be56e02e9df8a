"""Sets the score below which `predict` shows no relation, so that a model invents none for an
image of things that it does not know."""

from collections.abc import Sequence

import numpy as np

from mmsgg.evaluation.evaluator import Record
from mmsgg.evaluation.matching import relation_hits
from mmsgg.graph import SceneGraph
from mmsgg.inference.selection import SHORT_GRAPH

SHOWN = "shown"
HITS_LOST = 0.05


def judge_shown(truth: SceneGraph, graph: SceneGraph, protocol: str) -> np.ndarray:
    """[K, 2] the score of each relation that a default graph could show, and 1 if it is a hit."""
    hits = {predicted for predicted, _ in relation_hits(truth, graph, protocol, SHORT_GRAPH)}
    best: dict[tuple[int, int], tuple[float | None, bool]] = {}
    for position, relation in enumerate(graph.relations):
        best.setdefault((relation.subject, relation.object), (relation.score, position in hits))
    return np.array(list(best.values())[:SHORT_GRAPH], float).reshape(-1, 2)


def least_shown(records: Sequence[Record]) -> float:
    """The highest threshold that hides at most a twentieth of the hits, and half of the misses.

    The second bound keeps it low for a model whose hits all score high.
    """
    scores, hit = np.concatenate([record[0].parts[SHOWN] for record in records]).T
    hits, misses = np.sort(scores[hit > 0]), scores[hit == 0]
    # A new hit is as likely to fall below the lowest of n as between any two. So with under
    # twenty hits, the threshold lies that much nearer to 0.
    level = np.interp(HITS_LOST * (len(hits) + 1), range(len(hits) + 1), [0, *hits])
    return float(f"{min(level, np.median(misses) if len(misses) else level):.3g}")
