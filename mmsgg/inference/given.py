"""Boxes that users already have, among which a model finds the relations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from mmsgg.errors import InputError
from mmsgg.formats.json_files import read_json
from mmsgg.graph import Box
from mmsgg.graph.records import composed
from mmsgg.graph.versions import Versioned
from mmsgg.inference.inputs import Source


@dataclass
class Given:
    """One picture's boxes [M, 4], as x1, y1, x2, y2 in its upright pixels, and any labels."""

    boxes: Any
    labels: Sequence[str] | None = None

    def checked_boxes(self, width: int, height: int) -> np.ndarray:
        try:
            boxes = np.array(self.boxes.tolist() if hasattr(self.boxes, "tolist") else self.boxes)
            boxes = boxes.astype(float).reshape(len(boxes), 4)
        except (TypeError, ValueError) as error:
            raise InputError("its boxes must be rows of four numbers: x1, y1, x2, y2") from error
        if self.labels is not None and len(self.labels) != len(boxes):
            raise InputError(f"it has {len(boxes)} boxes but {len(self.labels)} labels")
        for i, box in enumerate(boxes):
            near, far = box[:2].clip(0), np.minimum(box[2:], (width, height))
            if not (np.isfinite(box).all() and (near < far).all()):
                raise InputError(
                    f"box {i}, {box.tolist()}, covers nothing of the {width}x{height} picture; "
                    "boxes are x1, y1, x2, y2 in pixels"
                )
        if len(boxes) and boxes.max() <= 1 < min(width, height):
            raise InputError("its boxes look like fractions of the picture; give them in pixels")
        return boxes


class _Entity(Struct):
    bbox: Box
    label: str | None = None


class _Image(Struct):
    entities: list[_Entity]
    file_name: str | None = None
    image_id: str | int | None = None


class _File(Versioned):
    images: list[_Image]


def read_given(path: Path, sources: Sequence[Source]) -> list[Given | None]:
    """Each picture's boxes from an annotation file, whose labels and relations may be missing.

    A record names its picture by the picture's id or path. A picture that has none gets None.
    """
    by_name: dict[str, Given] = {}
    for position, image in enumerate(read_json(path, _File).images):
        name = image.file_name or image.image_id
        labels = [entity.label for entity in image.entities if entity.label is not None]
        place = f"{path}: images[{position}]"
        if name is None:
            raise InputError(f"{place} has no file_name")
        if _composed(name) in by_name:
            raise InputError(f"{place} is the second record of {name!r}")
        if 0 < len(labels) < len(image.entities):
            raise InputError(f"{place}: give all of its entities a label, or none of them")
        by_name[_composed(name)] = Given([entity.bbox for entity in image.entities], labels or None)
    return [by_name.get(_composed(s.image_id)) or by_name.get(_composed(s.name)) for s in sources]


def _composed(name: str | int) -> str:
    """macOS stores an accent apart from its letter, and a keyboard does not."""
    return composed(str(name))
