"""Scores and drawings together: hits and misses, and the HTML report. Needs no torch."""

from mmsgg.report.gallery import draw_comparison
from mmsgg.report.page import write_report

__all__ = ["draw_comparison", "write_report"]
