"""The data behind the page's charts: recall against frequency, and confused predicates."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmsgg.evaluation.matching import Scene

# The scatter chart's plot area, and the room that a name takes, in its own units.
WIDTH, HEIGHT, LETTER, LINE = 900, 300, 6.6, 13
MATRIX_SIZE, LISTED = 20, 12


def recall_chart(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Recall over log frequency. A point is named if there is room, the commonest first."""
    logs = [math.log10(max(row["frequency"], 1)) for row in rows]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    points = [
        {**row, "x": WIDTH * (log - low) / (high - low), "y": HEIGHT * (1 - row["R@100"] / 100)}
        for row, log in zip(rows, logs, strict=True)
    ]
    taken = [(p["x"] - 4, p["x"] + 4, p["y"]) for p in points]
    for point in points:
        x, y = point["x"], point["y"]
        length = LETTER * sum(1 if c.isascii() else 2 for c in point["name"])
        sides = {"start": (x + 7, x + 7 + length), "end": (x - 7 - length, x - 7)}
        for side, (left, right) in sides.items():
            clash = any(left < b and a < right and abs(y - row) < LINE for a, b, row in taken)
            if left > 0 and right < WIDTH and not clash:
                taken.append((left, right, y))
                point["side"] = side
                break
    ticks = [(WIDTH * (power - low) / (high - low), 10**power) for power in range(low, high + 1)]
    return {"width": WIDTH, "height": HEIGHT, "points": points, "ticks": ticks}


def predicate_pairs(scene: Scene) -> Iterator[tuple[int, int]]:
    """The true and the best predicted predicate of each true triplet whose pair was proposed.

    Where the best one is another true predicate of the same pair, nothing was confused, and the
    triplet is left out.
    """
    truth, joined = scene.truth, scene.pair_hits(scene.unconstrained())
    pairs, predicates = truth.pairs().tolist(), truth.predicates.tolist()
    labelled = set(zip(pairs, predicates, strict=True))
    for g in np.flatnonzero(joined.any(axis=1)).tolist():
        best = int(scene.prediction.predicates[joined[g].argmax()])
        if best == predicates[g] or (pairs[g], best) not in labelled:
            yield predicates[g], best


def confusion_tables(counts: Counter[tuple[str, str]]) -> dict[str, Any]:
    """The matrix of the commonest true predicates, in percent of each row, and the worst cells."""
    totals = Counter[str]()
    for (true, _), count in counts.items():
        totals[true] += count
    names = sorted(totals, key=lambda name: (-totals[name], name))[:MATRIX_SIZE]
    rows = []
    for true in names:
        cells = [counts[true, given] for given in names]
        shares = [100 * cell / totals[true] for cell in (*cells, totals[true] - sum(cells))]
        rows.append({"name": true, "count": totals[true], "shares": shares})
    errors = sorted((-n, true, given) for (true, given), n in counts.items() if true != given)
    worst = [(true, given, -n, -100 * n / totals[true]) for n, true, given in errors[:LISTED]]
    return {"names": names, "rows": rows, "worst": worst}
