"""The errors that commands print as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A user's mistake. The message names the file, the place and the cause."""


class DownloadError(InputError):
    """Starting weights could not be fetched."""


class NonFiniteError(ArithmeticError):
    """Training met a NaN or an infinity, and must stop before that reaches the weights."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    near = get_close_matches(name, list(known), n=1)
    return f"; did you mean {near[0]!r}?" if near else ""
