"""Scene graph records and their JSON form."""

from mmsgg.graph.records import Box, Entity, Relation, Rle, SceneGraph, Vocabulary

__all__ = ["Box", "Entity", "Relation", "Rle", "SceneGraph", "Vocabulary"]
