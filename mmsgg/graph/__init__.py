"""Scene graph records and their JSON form."""

from mmsgg.graph.annotations import Annotations, write_annotations
from mmsgg.graph.records import Box, Entity, Event, Relation, Rle, SceneGraph, Vocabulary

__all__ = [
    "Annotations",
    "Box",
    "Entity",
    "Event",
    "Relation",
    "Rle",
    "SceneGraph",
    "Vocabulary",
    "write_annotations",
]
