"""Opening users' files, and replacing ours without ever leaving half of one."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import msgspec

# What decoding raises on bad input.
BAD_JSON = (ValueError, msgspec.DecodeError, RecursionError)


def json_fault(error: Exception) -> str:
    """One of `BAD_JSON` in words."""
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def open_bytes(path: Path, mode: str = "rb") -> IO[bytes]:
    """Opens a file, through gzip if its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path, mode, compresslevel=6))
    return path.open(mode)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
