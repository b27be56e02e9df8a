"""The node-link half of a drawing."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mmsgg.visualization.canvas import (
    GREY,
    INK,
    WHITE,
    Canvas,
    Colour,
    Word,
    mix,
    words_width,
    write_words,
)
from mmsgg.visualization.fonts import drawable, text_width
from mmsgg.visualization.layout import ARROW, Layout, Pair, lay_out
from mmsgg.visualization.view import Node, View

NODE_TEXT, LABEL_TEXT, SCORE_TEXT = 15, 14, 11
NODE_HEIGHT, LINE_HEIGHT, BORDER = 28, 18, 2
# Pillow does not smooth shapes, so they are drawn this many times too large.
OVERSAMPLING = 3
MAX_SMOOTHED_PIXELS = 16e6


@dataclass(frozen=True)
class Verdict:
    """How a relation is marked. The sign serves readers who cannot tell red from green."""

    sign: str
    colour: Colour


HIT, MISS = Verdict("✓", (16, 128, 64)), Verdict("✗", (200, 40, 40))


def draw_diagram(
    view: View, nodes: dict[int, Node], verdicts: Mapping[int, Verdict] | None, scale: float
) -> Canvas:
    """One arrow for each ordered pair, whose label has a line for each predicate."""
    pairs = _by_pair(view)
    labels = [_lines(view, relations, verdicts or {}) for relations in pairs.values()]
    fills = [node.colour for node in nodes.values()]
    colours = [_edge_colour(fills[a], relations, verdicts) for (a, _), relations in pairs.items()]
    layout = lay_out(
        [(text_width(node.name, NODE_TEXT) + 20, NODE_HEIGHT) for node in nodes.values()],
        list(pairs),
        [(max(map(words_width, lines)) + 14, LINE_HEIGHT * len(lines) + 4) for lines in labels],
    )
    canvas = _draw_shapes(layout, fills, colours, scale)
    for (x1, y1, x2, y2), node in zip(layout.nodes, nodes.values(), strict=True):
        canvas.text((x1 + x2) / 2, (y1 + y2) / 2, node.name, NODE_TEXT)
    for (x1, y1, x2, _), lines in zip(layout.labels, labels, strict=True):
        for row, words in enumerate(lines):
            y = y1 + 2 + (row + 0.5) * LINE_HEIGHT
            write_words(canvas, (x1 + x2 - words_width(words)) / 2, y, words)
    return canvas


def _by_pair(view: View) -> dict[Pair, list[int]]:
    place = {entity: i for i, entity in enumerate(view.entities)}
    pairs = defaultdict(list)
    for i in view.relations:
        relation = view.graph.relations[i]
        pairs[place[relation.subject], place[relation.object]].append(i)
    return pairs


def _lines(view: View, relations: list[int], verdicts: Mapping[int, Verdict]) -> list[list[Word]]:
    lines = []
    for i in relations:
        relation, verdict = view.graph.relations[i], verdicts.get(i)
        text = drawable(relation.predicate)
        words: list[Word] = [(text, LABEL_TEXT, INK)]
        if verdict:
            words = [(f"{verdict.sign} {text}", LABEL_TEXT, verdict.colour)]
        if (score := relation.score) is not None:
            words.append((f"{score:.2f}" if score >= 0.01 else f"{score:.1g}", SCORE_TEXT, GREY))
        if words not in lines:  # Annotations repeat some triplets.
            lines.append(words)
    return lines


def _edge_colour(
    subject: Colour, relations: list[int], verdicts: Mapping[int, Verdict] | None
) -> Colour:
    """The subject's colour makes an edge easy to follow, but would be taken for a verdict."""
    if verdicts is None:
        return mix(subject, INK, 0.3)
    kinds = {verdicts[i].colour for i in relations if i in verdicts}
    return kinds.pop() if len(kinds) == 1 else GREY


def _draw_shapes(layout: Layout, nodes: list[Colour], edges: list[Colour], scale: float) -> Canvas:
    affordable = (MAX_SMOOTHED_PIXELS / (1 + layout.width * layout.height)) ** 0.5
    factor = max(1, round(min(OVERSAMPLING, affordable) / scale))
    canvas = Canvas.blank(layout.width + BORDER, layout.height + BORDER, scale * factor)
    for path, colour in zip(layout.paths, edges, strict=True):
        canvas.line(path[:-1], colour, 1.6)
        back = ARROW * np.sign(path[-2, 0] - path[-1, 0])
        canvas.polygon(path[-1] + [(0, 0), (back, -4), (back, 4)], colour)
    for box, colour in zip(layout.labels, edges, strict=True):
        canvas.box(box, mix(colour, WHITE, 0.92), mix(colour, WHITE, 0.55), radius=10)
    for box, colour in zip(layout.nodes, nodes, strict=True):
        canvas.box(box, colour, mix(colour, INK, 0.35), radius=6)
    return Canvas(canvas.image.reduce(factor), scale)
