"""One reader per native format, each giving the same records."""

from mmsgg.formats.filters import Filters
from mmsgg.formats.source import read, splits

__all__ = ["Filters", "read", "splits"]
