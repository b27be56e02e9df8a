"""Assigners: which query stands for which true entity."""

from mmsgg.models.assigners.hungarian import UNMATCHED, solve
from mmsgg.models.assigners.subgraph import AnchoredAssigner, EntityAssigner, WorstPartnerAssigner

__all__ = ["UNMATCHED", "AnchoredAssigner", "EntityAssigner", "WorstPartnerAssigner", "solve"]
