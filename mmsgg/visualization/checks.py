"""Checks on the arguments of a drawing."""

import numpy as np

from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph

SCALES = 0.25, 4


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, not {value}")


def check_picture(picture: np.ndarray, graph: SceneGraph) -> None:
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise InputError(
            f"image {graph.key}: a picture is uint8 [H, W, 3], "
            f"not {picture.dtype} {list(picture.shape)}"
        )
    height, width = picture.shape[:2]
    if graph.width not in (None, width) or graph.height not in (None, height):
        raise InputError(
            f"image {graph.key}: the graph is for {graph.width}x{graph.height} pixels, "
            f"but the picture has {width}x{height}"
        )
