"""Finds the images in a folder that show a triplet."""

from mmsgg.inference.search.index import ImageIndex
from mmsgg.inference.search.results import Match, draw_matches

__all__ = ["ImageIndex", "Match", "draw_matches"]
