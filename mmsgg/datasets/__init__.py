"""One dataset class over every format, with its transforms and samplers."""

import mmsgg.upstream  # noqa: F401
from mmsgg.datasets.dataset import SceneGraphDataset
from mmsgg.datasets.loading import LoadPicture, LoadSceneGraph, PackSceneGraph
from mmsgg.datasets.pipeline import build_pipeline
from mmsgg.datasets.samplers import (
    AlternatingSampler,
    BiLevelSampler,
    ClassBalancedSampler,
    SeededSampler,
)
from mmsgg.datasets.synthetic.dataset import ScenesDataset
from mmsgg.datasets.transforms import DETRResize, SceneGraphCrop, SceneGraphFilter, SceneGraphFlip
from mmsgg.datasets.wrappers import ClassBalancedDataset, ConcatDataset, RepeatDataset

__all__ = [
    "AlternatingSampler",
    "BiLevelSampler",
    "ClassBalancedDataset",
    "ClassBalancedSampler",
    "ConcatDataset",
    "DETRResize",
    "LoadPicture",
    "LoadSceneGraph",
    "PackSceneGraph",
    "RepeatDataset",
    "SceneGraphCrop",
    "SceneGraphDataset",
    "SceneGraphFilter",
    "SceneGraphFlip",
    "ScenesDataset",
    "SeededSampler",
    "build_pipeline",
]
