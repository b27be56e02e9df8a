"""A contact sheet: many images side by side, each with a few relations marked."""

from collections.abc import Iterable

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
    entity_colour,
    write_caption,
)
from mmsgg.visualization.fonts import drawable
from mmsgg.visualization.photograph import draw_photograph, fit
from mmsgg.visualization.view import Node, check_picture

PANE, COLUMNS = (340, 270), 4


def draw_sheet(title: str, images: Iterable[tuple[np.ndarray, SceneGraph, float]]) -> Image.Image:
    """Draws each image's pixels, graph and score, in reading order. A label has one colour."""
    labels: dict[str, int] = {}
    cells: list[tuple[list[Word], Image.Image]] = []
    for pixels, graph, score in images:
        check_picture(pixels, graph)
        ranks = [labels.setdefault(entity.label, len(labels)) for entity in graph.entities]
        nodes = [
            Node(entity, drawable(entity.label), entity_colour(rank))
            for entity, rank in zip(graph.entities, ranks, strict=True)
        ]
        pane = draw_photograph(fit(pixels, *PANE), (len(pixels), pixels.shape[1]), nodes, 1)
        caption: list[Word] = [
            (drawable(graph.key), CAPTION_TEXT, INK),
            (f"{score:.2g}", CAPTION_TEXT, GREY),
        ]
        cells.append((caption, pane.image))
    width = MARGIN + max([PANE[0], *(pane.width for _, pane in cells)])
    height, top = MARGIN + CAPTION_HEIGHT + PANE[1], MARGIN + CAPTION_HEIGHT
    columns, rows = min(max(len(cells), 2), COLUMNS), -(-len(cells) // COLUMNS)
    canvas = Canvas.blank(MARGIN + width * columns, top + height * rows, 1)
    write_caption(canvas, MARGIN, MARGIN, [(drawable(word), 18, INK) for word in title.split()])
    for position, (words, image) in enumerate(cells):
        x, y = MARGIN + position % COLUMNS * width, top + position // COLUMNS * height
        write_caption(canvas, x, y, words)
        canvas.paste(image, x, y + CAPTION_HEIGHT)
    return canvas.image
