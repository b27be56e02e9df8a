"""From an image's pixels to a network's input."""

from collections.abc import Callable
from importlib import import_module
from threading import Lock
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image

from mmsgg.inference.backends import Prepared, Sizes
from mmsgg.modelfile.header import Header

# A thinner strip would be resized to no rows at all, so it is stretched to this shape first.
STRIP = 4096, 64

_Side = Annotated[int, msgspec.Meta(ge=64)]


class _Resize(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, tag="Resize"):
    """The usual arguments of a stored resize. It gives mmcv's pixels, but needs no torch."""

    scale: tuple[_Side, _Side]
    keep_ratio: bool = False
    backend: Literal["cv2", "pillow"] = "cv2"
    interpolation: Literal["bilinear", "bicubic", "area"] = "bilinear"

    def size(self, width: int, height: int) -> tuple[int, int]:
        if not self.keep_ratio:
            return self.scale
        factor = min(max(self.scale) / max(width, height), min(self.scale) / min(width, height))
        return int(width * factor + 0.5), int(height * factor + 0.5)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        size = self.size(*pixels.shape[1::-1])
        if self.backend == "pillow":
            kind = self.interpolation.replace("area", "box").upper()
            return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling[kind]))
        import cv2

        kind = f"INTER_{self.interpolation.removeprefix('bi').upper()}"
        return cv2.resize(pixels, size, interpolation=getattr(cv2, kind))


class _DETRResize(_Resize, kw_only=True, tag="DETRResize"):
    backend: Literal["cv2", "pillow"] = "pillow"

    def size(self, width: int, height: int) -> tuple[int, int]:
        return detr_size(width, height, self.scale)


class _ShortestEdge(_Resize, kw_only=True, tag="ResizeShortestEdge"):
    scale: _Side  # type: ignore[assignment]
    max_size: _Side

    def size(self, width: int, height: int) -> tuple[int, int]:
        sides = np.array([width, height]) * (self.scale / min(width, height))
        width, height = (sides * min(self.max_size / sides.max(), 1) + 0.5).astype(int).tolist()
        return width, height


def detr_size(width: int, height: int, scale: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) that DETR's own code resizes to. It can be a pixel less than mmcv's."""
    short, long = sorted((width, height))
    side = min(scale)
    if long / short * side > max(scale):
        side = max(round(max(scale) * short / long), 1)
    other = int(side * long / short)
    return (side, other) if width < height else (other, side)


class Preprocessor:
    """A model file's image pipeline. Only one that does more than resize imports mmdet."""

    def __init__(self, header: Header) -> None:
        self._resize = _plain_resize(header.config["pipeline"])
        if self._resize is None:
            self._pipeline = import_module("mmsgg.modelfile.safe_config").stored_pipeline(header)
            self._lock = Lock()
        with header.naming_faults("does not build"):
            settings = header.config["model"].get("data_preprocessor") or {}
            self._step = max(int(settings.get("pad_size_divisor", 1)), 1)

    def __call__(self, pixels: np.ndarray) -> Prepared:
        """Prepares upright uint8 RGB pixels [H, W, 3]."""
        height, width = pixels.shape[:2]
        if max(height, width) * STRIP[1] > min(height, width) * STRIP[0]:
            size = STRIP if width > height else STRIP[::-1]
            pixels = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
        if self._resize:
            inputs = self._resize(pixels).transpose(2, 0, 1).copy()
            shape = inputs.shape[1:]
            scale = shape[1] / width, shape[0] / height
        else:
            with self._lock:  # Some of mmdet's transforms note each image's size on themselves.
                packed = self._pipeline({"img": pixels, "img_id": ""})
            inputs, sample = packed["inputs"].numpy(), packed["data_samples"]
            shape, (x, y) = sample.img_shape, sample.scale_factor
            scale = x * (pixels.shape[1] / width), y * (pixels.shape[0] / height)
        rows, columns = (padded(side, self._step) for side in inputs.shape[1:])
        return Prepared(
            inputs, Sizes((height, width), (shape[0], shape[1]), (rows, columns), scale)
        )


def padded(side: int, step: int) -> int:
    return (side + step - 1) // step * step


def _plain_resize(steps: list) -> Callable[[np.ndarray], np.ndarray] | None:
    if steps[3:] or steps[:1] + steps[-1:] != [{"type": "LoadPicture"}, {"type": "PackSceneGraph"}]:
        return None
    try:
        resizes = msgspec.convert(steps[1:-1], list[_Resize | _DETRResize | _ShortestEdge])
    except msgspec.ValidationError:
        return None
    return resizes[0] if resizes else np.asarray
