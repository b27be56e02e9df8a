"""Importing this registers the runner, its loop and hooks, the optimiser parts and the metric."""

import mmsgg.registry  # noqa: F401

# isort: split
from mmsgg.engine.hooks.checkpoint import SafeCheckpointHook
from mmsgg.engine.hooks.drawing import DrawingHook, SceneGraphVisualizer
from mmsgg.engine.hooks.labels import TrainingLabelsHook
from mmsgg.engine.loop import ResumableTrainLoop
from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.engine.optim import Bf16OptimWrapper, GroupedConstructor
from mmsgg.engine.runner import SceneGraphRunner

__all__ = [
    "Bf16OptimWrapper",
    "DrawingHook",
    "GroupedConstructor",
    "ResumableTrainLoop",
    "SafeCheckpointHook",
    "SceneGraphMetric",
    "SceneGraphRunner",
    "SceneGraphVisualizer",
    "TrainingLabelsHook",
]
