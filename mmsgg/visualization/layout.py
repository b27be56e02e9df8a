"""A layered left-to-right layout in which nothing can overlap.

Nodes stand in even columns and edge labels in odd ones. An edge reserves a slot in every column
that it passes and bends only between columns, so it never runs under a node or a label.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product

import numpy as np

from mmsgg.graph import Box

Size = tuple[float, float]
Pair = tuple[int, int]

GUTTER = 40  # Between columns.
SPACING = 13  # Between the slots of a column.
PORT = 10  # Between edges where they meet a node.
ARROW = 9
PART_GAP = 20  # Between unconnected parts.
MIN_WIDTH = 480  # Small parts share a row up to this width.
_ALONG = np.linspace(0, 1, 17)
# A cubic Bezier curve from (0, 0) to (1, 1) that is level at both ends.
_BEND = np.stack([1.5 * _ALONG * (1 - _ALONG) + _ALONG**3, _ALONG**2 * (3 - 2 * _ALONG)], axis=1)


@dataclass(eq=False)
class Slot:
    """The room for a node, a label or a passing edge. (x, y) is its centre."""

    column: int
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    column_width: float = 0
    # For the left (-1) and right (1) side: each edge that meets it, and that edge's next slot.
    links: dict[int, list[tuple[int, "Slot"]]] = field(default_factory=lambda: {-1: [], 1: []})

    @property
    def box(self) -> Box:
        dx, dy = self.width / 2, self.height / 2
        return self.x - dx, self.y - dy, self.x + dx, self.y + dy


@dataclass
class Layout:
    """A box for each node and each edge's label, and each edge's [N, 2] path, subject first."""

    nodes: list[Box]
    labels: list[Box]
    paths: list[np.ndarray]
    width: float
    height: float


def lay_out(nodes: Sequence[Size], edges: Sequence[Pair], labels: Sequence[Size]) -> Layout:
    """Places nodes and labelled edges of the given (width, height)."""
    node_slots: dict[int, Slot] = {}
    chains: dict[int, list[Slot]] = {}
    parts = []
    for members in _connected_parts(len(nodes), edges):
        own = {i: edge for i, edge in enumerate(edges) if edge[0] in members}
        layers = _choose_layers(members, list(own.values()))
        node_slots |= {node: Slot(2 * layers[node], *nodes[node]) for node in members}
        load = Counter[int]()
        for i, (a, b) in sorted(own.items(), key=lambda e: abs(layers[e[1][0]] - layers[e[1][1]])):
            chains[i] = _chain(i, node_slots[a], node_slots[b], labels[i], load)
        slots = [node_slots[node] for node in members] + [s for i in own for s in chains[i][1:-1]]
        _arrange(slots, [chains[i][1:-1] for i in own])
        parts.append(slots)
    width, height = _pack(parts)
    ordered = [chains[i] for i in range(len(edges))]
    return Layout(
        [node_slots[i].box for i in range(len(nodes))],
        [next(slot for slot in chain[1:] if slot.height).box for chain in ordered],
        [_path(i, chain) for i, chain in enumerate(ordered)],
        width,
        height,
    )


def _connected_parts(count: int, edges: Sequence[Pair]) -> list[list[int]]:
    """The nodes of each part, largest part first."""
    part = list(range(count))
    for a, b in edges:
        old, new = part[a], part[b]
        part = [new if p == old else p for p in part]
    return [[n for n in range(count) if part[n] == p] for p, _ in Counter(part).most_common()]


def _choose_layers(nodes: list[int], edges: list[Pair]) -> dict[int, int]:
    """A layer for each node, never a neighbour's: the best of a few greedy descents towards
    short edges that read left to right, in few layers of even height."""
    edges = [(a, b) for a, b in edges if a != b]
    around = defaultdict(list)
    for a, b in edges:
        around[a].append((b, 1))
        around[b].append((a, -1))
    layers: dict[int, int] = {}

    def cost(node: int, layer: int, clash: float = 1e6) -> float:
        steps = [(layers[n] - layer) * sign for n, sign in around[node]]
        crowd = sum(at == layer for n, at in layers.items() if n != node)
        length = sum((step if step > 0 else 1.2 - step) if step else clash for step in steps)
        return length + 0.1 * crowd + 4 * max(0, layer - 3)

    rng, tries = random.Random(0), []
    for _ in range(min(len(edges), 12) or 1):
        layers = {node: rng.randrange(4) for node in nodes}
        # Sharing a neighbour's layer is cheap at first, so that nodes can pass each other.
        for clash, node in product((1.5, 3, 1e6, 1e6), rng.sample(nodes, len(nodes))):
            options = range(max(3, *layers.values()) + 2)
            layers[node] = min((cost(node, layer, clash), layer) for layer in options)[1]
        tries.append(
            (sum(cost(*item) for item in layers.items()) + len({*layers.values()}), layers)
        )
    best = min(tries, key=lambda attempt: attempt[0])[1]
    used = sorted(set(best.values()))
    return {node: used.index(layer) for node, layer in best.items()}


def _chain(edge: int, start: Slot, end: Slot, label: Size, load: Counter[int]) -> list[Slot]:
    """The slots along an edge. Its label takes the passed column that has the fewest so far."""
    step = 1 if end.column >= start.column else -1
    columns = range(start.column + step, end.column, step) or [start.column + 1]
    emptiest = min(columns[::2], key=load.__getitem__)
    load[emptiest] += 1
    chain = [start, *(Slot(c, *label) if c == emptiest else Slot(c) for c in columns), end]
    for a, b in pairwise(chain):
        a.links[b.column - a.column].append((edge, b))
        b.links[a.column - b.column].append((edge, a))
    return chain


def _arrange(slots: list[Slot], runs: list[list[Slot]]) -> None:
    """Places one connected part, whose edges pass the slots in `runs`, from the origin."""
    columns = [[s for s in slots if s.column == c] for c in range(max(s.column for s in slots) + 1)]
    x = 0.0
    for index, column in enumerate(columns):
        width = max(slot.width for slot in column)
        for slot in column:
            slot.x, slot.column_width = x + width / 2, width
            if index % 2 == 0 and slot.width:
                slot.width = width
                slot.height = max(slot.height, PORT * max(map(len, slot.links.values())) + 6)
        x += width + GUTTER
    columns = _untangle(columns)
    for column in (columns + columns[::-1]) * 8:
        _stack(column, [_pull(slot, -1, 1) for slot in column])
    _straighten(columns, [run for run in runs if len(run) > 1])
    top = min(slot.box[1] for slot in slots) - 1  # Room for the width of a line.
    for slot in slots:
        slot.y -= top


def _pull(slot: Slot, *sides: int) -> float:
    """The mean height of a slot's neighbours on these sides."""
    heights = [other.y for side in sides for _, other in slot.links[side]]
    return sum(heights) / len(heights) if heights else slot.y


def _stack(column: list[Slot], wanted: list[float]) -> None:
    """Moves slots as near to the wanted heights as order and spacing allow (least squares)."""
    offsets = [0.0]
    for above, below in pairwise(column):
        offsets.append(offsets[-1] + _distance(above, below))
    blocks: list[tuple[float, int]] = []  # Touching slots move as one: (sum of shifts, count).
    for height, offset in zip(wanted, offsets, strict=True):
        total, count = height - offset, 1
        while blocks and blocks[-1][0] * count > total * blocks[-1][1]:
            more_total, more_count = blocks.pop()
            total, count = total + more_total, count + more_count
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    for slot, shift, offset in zip(column, shifts, offsets, strict=True):
        slot.y = shift + offset


def _straighten(columns: list[list[Slot]], runs: list[list[Slot]]) -> None:
    """Levels each long edge, pushing aside what is in its way.

    Edges that cross cannot both be level, so the number of rounds is fixed.
    """
    for run in runs * 3:
        level = sum(slot.y for slot in run) / len(run)
        for slot in run:
            column, slot.y = columns[slot.column], level
            at = column.index(slot)
            for above, below in pairwise(column[at:]):
                below.y = max(below.y, above.y + _distance(above, below))
            for below, above in pairwise(column[at::-1]):
                above.y = min(above.y, below.y - _distance(above, below))


def _distance(above: Slot, below: Slot) -> float:
    return (above.height + below.height) / 2 + SPACING


def _untangle(columns: list[list[Slot]]) -> list[list[Slot]]:
    """Orders each column for few crossings, by barycentre sweeps from a few seeded starts."""
    rng, fewest, best = random.Random(0), np.inf, columns
    for sweep in range(32):
        if sweep % 4 == 0:
            for column in columns:
                rng.shuffle(column)
                _stack(column, [0] * len(column))
        side = 1 if sweep % 2 else -1
        for column in columns[::-side]:
            column.sort(key=lambda slot: _pull(slot, side))
            _stack(column, [_pull(slot, side) for slot in column])
        if (crossings := sum(map(_crossings, columns))) < fewest:
            fewest, best = crossings, [list(column) for column in columns]
        if not fewest:
            break
    for column in best:
        _stack(column, [0] * len(column))
    return best


def _crossings(column: list[Slot]) -> int:
    ends = [y for slot in column for y in sorted(other.y for _, other in slot.links[1])]
    return sum(a > b for a, b in combinations(ends, 2))


def _pack(parts: list[list[Slot]]) -> Size:
    """Moves the parts into rows, and returns the size of the whole."""
    sizes = [
        (max(s.x + s.column_width / 2 for s in part), max(s.box[3] for s in part)) for part in parts
    ]
    limit = max([MIN_WIDTH, *(width for width, _ in sizes)])
    x = y = right = bottom = 0.0
    first_loner = next((part for part in parts if len(part) == 1), None)
    for part, (width, height) in zip(parts, sizes, strict=True):
        if x and (x + width > limit or part is first_loner):
            x, y = 0, bottom + PART_GAP
        for slot in part:
            slot.x, slot.y = slot.x + x, slot.y + y
        right, bottom = max(right, x + width), max(bottom, y + height)
        x += width + PART_GAP
    return right, bottom


def _port(slot: Slot, side: int, edge: int, is_return: bool) -> float:
    """The height at which an edge meets a slot. A self-relation meets the same side twice."""
    order = [e for e, _ in sorted(slot.links[side], key=lambda link: (link[1].y, link[0]))]
    rank = order.index(edge) + (is_return and order.count(edge) > 1)
    return slot.y + (rank - (len(order) - 1) / 2) * PORT


def _path(edge: int, chain: list[Slot]) -> np.ndarray:
    pieces = []
    for a, b in pairwise(chain):
        side, is_last = b.column - a.column, b is chain[-1]
        y0, y1 = _port(a, side, edge, is_last), _port(b, -side, edge, is_last)
        start = np.array([a.x + side * a.column_width / 2, y0])
        end = np.array([b.x - side * (b.column_width / 2 + ARROW * is_last), y1])
        pieces += [
            np.array([[a.x + side * a.width / 2, y0]]),
            start + _BEND * (end - start),
            np.array([[b.x - side * b.width / 2, y1]]),
        ]
    return np.concatenate(pieces)
