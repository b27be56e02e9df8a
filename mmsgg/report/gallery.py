"""Predictions drawn above their ground truth, and the page's best and worst images."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.evaluation import relation_hits
from mmsgg.evaluation.matches import ImageMatch
from mmsgg.formats.checks import size_fault
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.exports import ranked
from mmsgg.graph.limits import MAX_PIXELS
from mmsgg.masks import mask_size
from mmsgg.visualization import draw_graph

DRAWN_K = 20
SHOWN = 6


def draw_comparison(
    picture: np.ndarray,
    prediction: SceneGraph,
    truth: SceneGraph,
    protocol: str = "vg",
    k: int = DRAWN_K,
) -> Image.Image:
    """Draws the triplets that count for R@k, and which true ones they find and miss."""
    hits = relation_hits(truth, prediction, protocol, k)
    leaders: dict[tuple[int, int], int] = {}
    for i in ranked(prediction):
        leaders.setdefault((prediction.relations[i].subject, prediction.relations[i].object), i)
    # Open Images lets a pair's second predicate hit as well.
    shown = list(dict.fromkeys([*(i for i, _ in hits), *leaders.values()]))[:k]
    listed = replace(prediction, relations=[prediction.relations[i] for i in shown])
    marks = [(shown.index(i), j) for i, j in hits]
    return draw_graph(picture, _related(listed), truth=truth, hits=marks, max_relations=k)


def _related(graph: SceneGraph) -> SceneGraph:
    """Without the entities that no relation uses, of which a detector has about a hundred."""
    used = dict.fromkeys(end for r in graph.relations for end in (r.subject, r.object))
    return graph.keeping(used) if used else graph


def extremes(images: Sequence[ImageMatch]) -> dict[str, list[ImageMatch]]:
    """The images with the highest and the lowest recall; of equals, those with most to find."""

    def order(images: list[ImageMatch], sign: int) -> list[ImageMatch]:
        return sorted(images, key=lambda i: (sign * _recall(i), -len(i.columns["R"]), i.key))

    falling = order([image for image in images if len(image.columns["R"])], -1)
    count = min(SHOWN, (len(falling) + 1) // 2)
    return {"Best": falling[:count], "Worst": order(falling[count:], 1)[:count]}


def _recall(image: ImageMatch) -> float:
    return 100 * np.count_nonzero(image.columns["R"] < DRAWN_K) / len(image.columns["R"])


def figure(
    image: ImageMatch, prediction: SceneGraph, truths: Annotations, index: int, protocol: str
) -> dict[str, Any]:
    """One entry of the gallery. Without a usable image, the boxes are drawn on grey."""
    truth, note = truths[index], ""
    try:
        picture = read_picture(truths.picture_path(index))
        if cause := size_fault(truth, picture.shape[1], picture.shape[0]):
            raise InputError(cause)
    except InputError:
        picture, note = _blank(truth), "its image is missing, unreadable or of another size"
    # Scoring does not depend on a prediction's stated size, so drawing must not either.
    prediction = replace(prediction, width=None, height=None)
    if protocol in ("vg", "oiv6"):  # Boxes were compared, and nothing has checked these masks.
        prediction, truth = _boxes_only(prediction), _boxes_only(truth)
    file = io.BytesIO()
    drawing = draw_comparison(picture, prediction, truth, protocol)
    drawing.save(file, "JPEG", quality=80, subsampling=0)
    data = base64.b64encode(file.getvalue()).decode()
    return {"key": image.key, "recall": _recall(image), "note": note, "jpeg": data}


def _boxes_only(graph: SceneGraph) -> SceneGraph:
    return replace(graph, entities=[replace(entity, mask=None) for entity in graph.entities])


def _blank(truth: SceneGraph) -> np.ndarray:
    right, bottom = np.max([entity.bbox[2:] for entity in truth.entities], axis=0).clip(0) + 1
    height, width = mask_size(truth) or (truth.height or int(bottom), truth.width or int(right))
    if height * width > MAX_PIXELS:
        raise InputError(f"image {truth.key!r} has more than {MAX_PIXELS:,} pixels")
    return np.full((height, width, 3), 232, np.uint8)
