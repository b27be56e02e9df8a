"""Scene graph generation on MMDetection."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Lazy, so that commands which need no model start without torch.
    if name == "SceneGraphInferencer":
        return import_module("mmsgg.inference.inferencer").SceneGraphInferencer
    if name == "ImageIndex":
        return import_module("mmsgg.inference.search").ImageIndex
    raise AttributeError(f"module 'mmsgg' has no attribute {name!r}")
