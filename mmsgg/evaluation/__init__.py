"""Scores for predicted scene graphs under the published protocols. Needs no torch."""

from mmsgg.evaluation.evaluator import Evaluator, Options, flat_scores
from mmsgg.evaluation.groups import seen_triplets
from mmsgg.evaluation.matching import relation_hits
from mmsgg.evaluation.offline import match_file
from mmsgg.evaluation.protocols import PROTOCOLS, TASKS
from mmsgg.evaluation.tables import format_result

__all__ = [
    "PROTOCOLS",
    "TASKS",
    "Evaluator",
    "Options",
    "flat_scores",
    "format_result",
    "match_file",
    "relation_hits",
    "seen_triplets",
]
