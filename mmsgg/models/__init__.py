"""Importing this registers every model component. A new method's folder needs no entry here."""

from importlib import import_module
from pkgutil import walk_packages

import mmsgg.registry  # noqa: F401

# isort: split
from mmsgg.models.model import SceneGraphModel
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, ImageFeatures, Queries

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

__all__ = ["Candidates", "ImageFeatures", "Queries", "RelationHead", "SceneGraphModel"]
