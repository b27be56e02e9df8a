"""Drawings and charts of scene graph records."""

from mmsgg.visualization.figure import draw_graph
from mmsgg.visualization.heatmaps import draw_attention
from mmsgg.visualization.tail import plot_predicate_tail

__all__ = ["draw_attention", "draw_graph", "plot_predicate_tail"]
