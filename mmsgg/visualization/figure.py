"""A photograph beside its scene graph, or a prediction above its ground truth."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from mmsgg.errors import InputError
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
from mmsgg.visualization.diagram import HIT, MISS, Verdict, draw_diagram
from mmsgg.visualization.photograph import draw_photograph, fit
from mmsgg.visualization.view import (
    SCALES,
    Node,
    View,
    check_picture,
    check_range,
    choose,
    nodes_of,
    paired_nodes,
)

MAX_DRAWN = 200
GAP = 28
# The photograph grows with the diagram beside it, between these heights.
PHOTO_HEIGHTS = 440, 640
PHOTO_ASPECT = 1.5


@dataclass
class _Row:
    view: View
    nodes: dict[int, Node]
    heading: list[Word] = field(default_factory=list)
    verdicts: dict[int, Verdict] | None = None


def draw_graph(
    picture: np.ndarray,
    graph: SceneGraph,
    *,
    truth: SceneGraph | None = None,
    hits: Iterable[tuple[int, int]] | None = None,
    max_relations: int = 15,
    max_entities: int = 15,
    scale: float = 1.0,
) -> Image.Image:
    """Draws an image with its boxes or masks beside a node-link graph in the same colours.

    A caption counts whatever is left out.

    Args:
        picture: uint8 RGB [H, W, 3], in whose pixels the graphs are given.
        graph: An annotation or a prediction.
        truth: The ground truth, drawn in a second row.
        hits: The matches, as (position in `graph.relations`, position in `truth.relations`).
            They are marked in both rows, and the other true relations are marked as missed.
        max_relations: How many relations to draw, up to 200: the best, or without scores those
            with the image's rarest predicates.
        max_entities: Entities that have no relation (any, if no relation is drawn) are added
            while there are fewer than this many, up to 200. Those scored below 0.5 are not.
        scale: Resolution, from 0.25 to 4. At 1 the photograph is 440 to 640 pixels high; 2 or 3
            suits print.
    """
    check_range("max_relations", max_relations, 0, MAX_DRAWN)
    check_range("max_entities", max_entities, 0, MAX_DRAWN)
    check_range("scale", scale, *SCALES)
    check_picture(picture, graph)
    view = choose(graph, max_relations, max_entities)
    if truth is None:
        if hits is not None:
            raise InputError("hits refer to the relations of truth, which is not given")
        return _compose(picture, [_Row(view, nodes_of(view))], scale)
    check_picture(picture, truth)
    true_view = choose(truth, max_relations, max_entities)
    nodes, true_nodes = paired_nodes(view, true_view)
    rows = [
        _Row(view, nodes, [("Prediction ", 16, INK)]),
        _Row(true_view, true_nodes, [("Ground truth ", 16, INK)]),
    ]
    if hits is not None:
        _mark(rows[0], rows[1], list(hits))
    return _compose(picture, rows, scale)


def _mark(predicted: _Row, true: _Row, hits: list[tuple[int, int]]) -> None:
    """Unmatched predictions stay unmarked: annotations are too sparse to call them wrong."""
    total = len(true.view.graph.relations)
    for i, j in hits:
        if not (0 <= i < len(predicted.view.graph.relations) and 0 <= j < total):
            raise InputError(f"image {true.view.graph.key}: hit ({i}, {j}) names no relation")
    predicted.verdicts = {i: HIT for i, _ in hits}
    found = {j for _, j in hits}
    true.verdicts = {j: HIT if j in found else MISS for j in range(total)}
    matches = f"{HIT.sign} {len(predicted.verdicts)} matched"
    if lower := len(predicted.verdicts.keys() - set(predicted.view.relations)):
        matches += f", {lower} of them not shown"
    predicted.heading.append((f"{matches} ", CAPTION_TEXT, HIT.colour))
    true.heading += [
        (f"{HIT.sign} {len(found)} found ", CAPTION_TEXT, HIT.colour),
        (f"{MISS.sign} {total - len(found)} missed ", CAPTION_TEXT, MISS.colour),
    ]


def _caption(row: _Row) -> list[Word]:
    view, notes = row.view, []
    for noun, shown, total in (
        ("relations", len(view.relations), len(view.graph.relations)),
        ("entities", len(view.entities), len(view.graph.entities)),
    ):
        if shown < total:
            notes.append(f"{shown} of {total} {noun} ({total - shown} not shown)")
        elif not total:
            notes.append(f"no {noun}")
    return [*row.heading, (", ".join(notes), CAPTION_TEXT, GREY)] if notes else row.heading


def _compose(picture: np.ndarray, rows: list[_Row], scale: float) -> Image.Image:
    diagrams = [draw_diagram(row.view, row.nodes, row.verdicts, scale).image for row in rows]
    tallest = np.clip(max(d.height for d in diagrams), *np.multiply(PHOTO_HEIGHTS, scale))
    photo = fit(picture, PHOTO_ASPECT * tallest, tallest)
    shape = picture.shape[0], picture.shape[1]
    panes = [draw_photograph(photo, shape, row.nodes.values(), scale).image for row in rows]
    captions = [_caption(row) for row in rows]
    heights = [max(p.height, d.height) / scale for p, d in zip(panes, diagrams, strict=True)]
    left = MARGIN + max(pane.width for pane in panes) / scale + GAP
    right = max(
        left + max(d.width for d in diagrams) / scale, MARGIN + max(map(words_width, captions))
    )
    bottom = sum(heights) + MARGIN * len(rows) + CAPTION_HEIGHT * sum(map(bool, captions))
    canvas, y = Canvas.blank(right + MARGIN, bottom + MARGIN, scale), float(MARGIN)
    for caption, pane, diagram, height in zip(captions, panes, diagrams, heights, strict=True):
        write_caption(canvas, MARGIN, y, caption)
        y += CAPTION_HEIGHT * bool(caption)
        canvas.paste(pane, MARGIN, y + (height - pane.height / scale) / 2)
        canvas.paste(diagram, left, y + (height - diagram.height / scale) / 2)
        y += height + MARGIN
    return canvas.image
