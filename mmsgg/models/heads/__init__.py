"""Relation heads: from entity queries to scored pairs."""

from mmsgg.models.heads.base import RelationHead
from mmsgg.models.heads.dsgg import DSGGHead, RelationFilter
from mmsgg.models.heads.pair_inputs import BoxGeometry

__all__ = ["BoxGeometry", "DSGGHead", "RelationFilter", "RelationHead"]
