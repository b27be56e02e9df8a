"""Relation heads: from entity queries to scored pairs."""

from mmsgg.models.heads.base import RelationHead
from mmsgg.models.heads.dsgg import DSGGHead, RelationFilter
from mmsgg.models.heads.layout import LayoutHead
from mmsgg.models.heads.no_relations import NoRelations
from mmsgg.models.heads.pair_inputs import BoxGeometry
from mmsgg.models.heads.sgtr import SGTRHead

__all__ = [
    "BoxGeometry",
    "DSGGHead",
    "LayoutHead",
    "NoRelations",
    "RelationFilter",
    "RelationHead",
    "SGTRHead",
]
