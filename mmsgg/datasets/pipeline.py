"""Builds a pipeline, and refuses one that could leave relations on the wrong objects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from mmsgg.datasets.loading import LoadPicture, LoadSceneGraph
from mmsgg.datasets.transforms import DETRResize
from mmsgg.errors import InputError

_CONTAINERS = {
    "Compose",
    "RandomChoice",
    "RandomApply",
    "RandomOrder",
    "AutoAugment",
    "RandAugment",
}
# The stock transforms that neither drop, add nor reorder entities, nor mirror or turn the image.
_RESIZES = {
    *("Resize", "RandomResize", "RandomChoiceResize"),
    *("FixScaleResize", "FixShapeResize", "ResizeShortestEdge"),
}
_MOVE_PIXELS = {*_RESIZES, "Pad", "Expand"}
_RECOLOUR = {
    *("PhotoMetricDistortion", "YOLOXHSVRandomAug", "RandomGrayscale", "CutOut", "Color"),
    *("Brightness", "Contrast", "Sharpness", "Solarize", "SolarizeAdd", "Posterize", "Equalize"),
    *("AutoContrast", "Invert"),
}
_IRREVERSIBLE = {"SceneGraphFlip", "SceneGraphCrop", "Expand"}
_REPLACEMENTS = {
    "RandomFlip": "SceneGraphFlip",
    "RandomCrop": "SceneGraphCrop",
    "MinIoURandomCrop": "SceneGraphCrop",
    "FilterAnnotations": "SceneGraphFilter",
    "LoadImageFromFile": "LoadPicture",
    "LoadAnnotations": "LoadSceneGraph",
    "LoadPanopticAnnotations": "LoadSceneGraph",
    "PackDetInputs": "PackSceneGraph",
}


def _stock_name(transform: Any) -> str | None:
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith(("mmdet.", "mmcv.")) else None


def steps(transforms: Iterable[Any]) -> Iterator[Any]:
    """Every transform that does work, in order, however deeply it is nested."""
    for transform in transforms:
        if _stock_name(transform) in _CONTAINERS:
            yield from steps(transform.transforms)
        else:
            yield transform


def _check_step(step: Any, labels_to_come: bool) -> None:
    name = type(step).__name__
    if not getattr(step, "keeps_relations", False) and (
        _stock_name(step) not in _MOVE_PIXELS | _RECOLOUR
    ):
        advice = "a transform of your own that does not can set `keeps_relations = True`"
        advice = f"use {_REPLACEMENTS[name]}" if name in _REPLACEMENTS else advice
        raise InputError(f"pipeline: {name} could leave relations on the wrong objects; {advice}")
    if labels_to_come and not isinstance(step, LoadPicture | LoadSceneGraph):
        # mmdet's test pipelines do resize first, and leave the boxes in the original pixels.
        raise InputError(f"pipeline: {name} must come after LoadSceneGraph, or boxes miss it")


def check_reversible(flat: Sequence[Any]) -> None:
    """Refuses a test pipeline whose predictions `scale_factor` cannot take back to the image."""
    resizes = [
        step for step in flat if _stock_name(step) in _RESIZES or isinstance(step, DETRResize)
    ]
    moves = [step for step in flat if type(step).__name__ in _IRREVERSIBLE]
    if extra := moves + resizes[1:]:
        name = type(extra[0]).__name__
        raise InputError(f"pipeline: a test pipeline may resize once and pad, but has {name} too")


def build_pipeline(transforms: Sequence[dict | Callable]) -> Compose:
    """Builds the transforms of a config, with or without a runner."""
    # Without mmdet's registry in reach, a nested "Resize" is mmcv's, which leaves masks behind.
    with DefaultScope.overwrite_default_scope("mmsgg"):
        pipeline = Compose(transforms)
    flat = list(steps(pipeline.transforms))
    for i, step in enumerate(flat):
        _check_step(step, any(isinstance(later, LoadSceneGraph) for later in flat[i:]))
    return pipeline
