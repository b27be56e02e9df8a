"""A relation head's attention, laid over the photograph."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from mmsgg.graph import SceneGraph
from mmsgg.visualization.canvas import (
    CAPTION_HEIGHT,
    CAPTION_TEXT,
    GREY,
    INK,
    MARGIN,
    Canvas,
    Word,
    words_width,
    write_caption,
)
from mmsgg.visualization.fonts import drawable
from mmsgg.visualization.photograph import draw_photograph, fit
from mmsgg.visualization.view import SCALES, check_picture, check_range, choose, nodes_of

PANE = 380, 290
MAX_ROWS = 20
PARTS = ("subject", "predicate", "object")


def draw_attention(
    picture: np.ndarray,
    graph: SceneGraph,
    attention: Mapping[str, np.ndarray],
    *,
    max_relations: int = 4,
    scale: float = 1.0,
) -> Image.Image:
    """A row for each of the best relations, with a heat map for each part of its triplet.

    Args:
        attention: for any of "subject", "predicate" and "object", maps [R, h, w] that span the
            picture, one for each relation. Each is scaled to its own largest value.
        max_relations: how many rows, up to 20. `scale` is as in `draw_graph`.
    """
    check_range("max_relations", max_relations, 1, MAX_ROWS)
    check_range("scale", scale, *SCALES)
    check_picture(picture, graph)
    view = choose(graph, max_relations, 0)
    nodes, photo = nodes_of(view), fit(picture, PANE[0] * scale, PANE[1] * scale)
    rows: list[list[tuple[list[Word], Image.Image]]] = []
    for i in view.relations:
        relation = graph.relations[i]
        rows.append([])
        subject, object_ = nodes[relation.subject], nodes[relation.object]
        names = subject.name, drawable(relation.predicate), object_.name
        marked = [subject], [subject, object_], [object_]
        for part, name, ends in zip(PARTS, names, marked, strict=True):
            if part in attention:
                heated = _heated(photo, attention[part][i])
                pane = draw_photograph(heated, (len(picture), picture.shape[1]), ends, scale)
                rows[-1].append(([(f"{name} ", 15, INK), (part, CAPTION_TEXT, GREY)], pane.image))
    return _grid(rows or [[([("no relations", CAPTION_TEXT, GREY)], photo)]], scale)


def _heated(photo: Image.Image, weights: np.ndarray) -> Image.Image:
    """The photograph, dimmed where there is no attention and glowing where there is."""
    from matplotlib import colormaps

    relative = Image.fromarray((weights / max(weights.max(), 1e-30)).astype(np.float32))
    heat = np.asarray(relative.resize(photo.size, Image.Resampling.BILINEAR))
    colours = Image.fromarray(colormaps["inferno"](heat.clip(0, 1), bytes=True)[..., :3])
    return Image.blend(photo, colours, 0.6)


def _grid(rows: list[list[tuple[list[Word], Image.Image]]], scale: float) -> Image.Image:
    cells = [cell for row in rows for cell in row]
    width = MARGIN + max(max(words_width(words), pane.width / scale) for words, pane in cells)
    height = MARGIN + CAPTION_HEIGHT + max(pane.height for _, pane in cells) / scale
    canvas = Canvas.blank(MARGIN + width * len(rows[0]), MARGIN + height * len(rows), scale)
    for y, row in enumerate(rows):
        for x, (words, pane) in enumerate(row):
            left, top = MARGIN + x * width, MARGIN + y * height
            write_caption(canvas, left, top, words)
            canvas.paste(pane, left, top + CAPTION_HEIGHT)
    return canvas.image
