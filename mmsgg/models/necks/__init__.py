"""Graph-assembly necks: which entities each predicate node links to."""

from mmsgg.models.necks.base import Assembler, NoAssembler
from mmsgg.models.necks.learnt import FeatureAssembler, GumbelAssembler, UnifiedAssembler
from mmsgg.models.necks.rules import CentreAssembler, RuleAssembler

__all__ = [
    "Assembler",
    "CentreAssembler",
    "FeatureAssembler",
    "GumbelAssembler",
    "NoAssembler",
    "RuleAssembler",
    "UnifiedAssembler",
]
