"""The chart of a data set's predicate frequencies."""

from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from mmsgg.visualization.fonts import drawable, font_for, text_width
from mmsgg.visualization.saving import save_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BARS, BARS_PER_ROW = 480, 80
NAME_SIZE = 8.5


def plot_predicate_tail(counts: Mapping[str, int], path: str | Path) -> None:
    """Saves a bar chart of the counts, commonest first, on a log scale.

    Long vocabularies wrap into rows on one scale, so that every name can be read; past 480
    predicates, the title counts the rest. The suffix of `path` chooses the format.
    """
    from matplotlib.figure import Figure

    ranking = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    bars = [(drawable(name), count) for name, count in ranking[:MAX_BARS]]
    rows = max(1, ceil(len(bars) / BARS_PER_ROW))
    per_row = max(1, ceil(len(bars) / rows))
    # In inches. Sizing by hand saves the second drawing pass of a layout engine.
    width, plot_height = max(5.5, 1 + 0.16 * per_row), 2.4 if rows == 1 else 1.4
    longest = max((text_width(name, NAME_SIZE) for name, _ in bars), default=0)
    name_height = 0.25 + longest / 72
    height = 0.45 + rows * (plot_height + name_height)
    figure = Figure(figsize=(width, height))
    for row in range(rows):
        bottom = (rows - 1 - row) * (plot_height + name_height) + name_height
        axes = figure.add_axes((1 / width, bottom / height, 1 - 1.2 / width, plot_height / height))
        axes.set(
            yscale="log", ylim=(0.7, 2 * max([5, *counts.values()])), xlim=(-0.7, per_row - 0.3)
        )
        _draw_bars(axes, bars[row * per_row : (row + 1) * per_row])
    title = f"{sum(counts.values()):,} relations, {len(counts):,} predicates"
    if len(counts) > MAX_BARS:
        title += f" (the rarest {len(counts) - MAX_BARS:,} not shown)"
    figure.suptitle(title, y=1 - 0.12 / height, fontsize=11)
    save_chart(figure, Path(path))


def _draw_bars(axes: "Axes", bars: list[tuple[str, int]]) -> None:
    from matplotlib.font_manager import FontProperties

    axes.bar(range(len(bars)), [count for _, count in bars], color="#3f7fbf", zorder=2)
    axes.set(xticks=[], ylabel="relations")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(labelsize=8)
    axes.grid(axis="y", color="0.88")
    axes.spines[["top", "right"]].set_visible(False)
    style: dict = {"ha": "center", "rotation": 90, "transform": axes.get_xaxis_transform()}
    for x, (name, count) in enumerate(bars):
        # A font for another script has Latin letters too, so the highest character chooses.
        font = FontProperties(fname=font_for(max(name, default=" ")), size=NAME_SIZE)
        axes.text(x, -0.03, name, va="top", font=font, parse_math=False, usetex=False, **style)
        if not count:
            axes.text(x, 0.03, "0", va="bottom", fontsize=8, color="0.4", **style)
