"""A progress bar over a sequence."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Iterable[T], description: str) -> Iterable[T]:
    """The items, under a bar on standard error if that is a terminal. The bar goes at the end."""
    # Here, so that a start which shows no bar does not import rich.
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True, force_jupyter=False)
    hidden = not console.is_terminal
    return track(items, description, console=console, transient=True, disable=hidden)
