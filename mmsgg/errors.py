"""The errors that commands print as one message, with no traceback."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A user's mistake. The message names the file, the place and the cause."""


class DownloadError(InputError):
    """Starting weights could not be fetched."""


class NonFiniteError(ArithmeticError):
    """Training met a NaN or an infinity, and must stop before that reaches the weights."""


def plain(name: str) -> str:
    """A name without its case, spacing, width of letters and any closing punctuation."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    return " ".join(words).rstrip(" .,;\0")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    # Comparing takes time in the square of the length.
    name, known = name[:200], list(known)
    near = get_close_matches(name, known, n=1) or get_close_matches(plain(name), known, n=1)
    return f"; did you mean {near[0]!r}?" if near else ""
