"""A reader for each format of labels, all giving the same checked records."""

from mmsgg.formats.filters import Filters
from mmsgg.formats.source import read, splits

__all__ = ["Filters", "read", "splits"]
