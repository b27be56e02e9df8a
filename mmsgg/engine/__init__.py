"""Importing this registers the runner, its loop and hooks, the optimiser parts and the metric."""

import mmsgg.registry  # noqa: F401

# isort: split
from mmsgg.engine.alternating_hook import AlternatingHook
from mmsgg.engine.checkpoint_hook import SafeCheckpointHook
from mmsgg.engine.drawing import DrawingHook, SceneGraphVisualizer
from mmsgg.engine.labels_hook import TrainingLabelsHook
from mmsgg.engine.layout_hook import LayoutHook
from mmsgg.engine.loop import ResumableTrainLoop
from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.engine.optim import Bf16OptimWrapper, GroupedConstructor
from mmsgg.engine.runner import SceneGraphRunner

__all__ = [
    "AlternatingHook",
    "Bf16OptimWrapper",
    "DrawingHook",
    "GroupedConstructor",
    "LayoutHook",
    "ResumableTrainLoop",
    "SafeCheckpointHook",
    "SceneGraphMetric",
    "SceneGraphRunner",
    "SceneGraphVisualizer",
    "TrainingLabelsHook",
]
