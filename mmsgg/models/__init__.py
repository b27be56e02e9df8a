"""Importing this registers every model component."""

import mmsgg.registry  # noqa: F401

# isort: split
from mmsgg.models import (
    adapters,
    assigners,
    detectors,
    heads,
    hypotheses,
    losses,
    necks,
    pretrained,
    retraining,
)
from mmsgg.models.decoder import GraphDecoder
from mmsgg.models.heads import RelationHead
from mmsgg.models.model import SceneGraphModel
from mmsgg.models.structures import Candidates, ImageFeatures, Queries

__all__ = [
    "Candidates",
    "GraphDecoder",
    "ImageFeatures",
    "Queries",
    "RelationHead",
    "SceneGraphModel",
    "adapters",
    "assigners",
    "detectors",
    "heads",
    "hypotheses",
    "losses",
    "necks",
    "pretrained",
    "retraining",
]
