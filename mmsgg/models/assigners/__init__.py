"""Assigners: which query stands for which true entity."""

from mmsgg.models.assigners.hungarian import UNMATCHED, solve
from mmsgg.models.assigners.subgraph import AnchoredAssigner, EntityAssigner, WorstPartnerAssigner
from mmsgg.models.assigners.triplet import TripletAssigner

__all__ = [
    "UNMATCHED",
    "AnchoredAssigner",
    "EntityAssigner",
    "TripletAssigner",
    "WorstPartnerAssigner",
    "solve",
]
