"""The chart of recall against mean recall."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmsgg.visualization.saving import save_chart


def plot_tradeoff(results: Mapping[float, Mapping[str, Any]], path: Path) -> None:
    """Saves one curve for each K, from the results for several weights of logit adjustment."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="recall R@K (%)", ylabel="mean recall mR@K (%)")
    for k in 20, 50, 100:
        points = [(result[f"R@{k}"], result[f"mR@{k}"]) for result in results.values()]
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=f"K = {k}")
    for tau, point in zip(results, points, strict=True):
        axes.annotate(f"{tau:g}", point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.set_title("Logit adjustment, with its weight beside each point", fontsize=11)
    axes.grid(color="0.9")
    axes.legend()
    save_chart(figure, path)
