"""torch re-raises a loader worker's error with that worker's traceback as its message."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmsgg.errors import InputError


@contextmanager
def plain_worker_errors() -> Iterator[None]:
    """Gives a user's mistake the message that it would have had without workers."""
    try:
        yield
    except InputError as error:
        _, wrapped, message = str(error).rpartition(f"\n{InputError.__module__}.InputError: ")
        if not wrapped:
            raise
        raise InputError(message.rstrip("\n")) from error
