"""The places of the points, names and ticks in the page's scatter chart."""

import math
from typing import Any

# The scatter chart's plot area, and the room that a name takes, in its own units.
WIDTH, HEIGHT, LETTER, LINE = 900, 300, 6.6, 13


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
