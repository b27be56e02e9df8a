"""Keeps one run from writing over another."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.upstream.distributed import launched_rank


def find_checkpoints(work_dir: str | Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    named = {path: re.fullmatch(r"iter_(\d+)\.pth", path.name) for path in Path(work_dir).glob("*")}
    return [path for _, path in sorted((int(m[1]), path) for path, m in named.items() if m)]


@contextmanager
def locked(work_dir: Path, launcher: str) -> Iterator[None]:
    """Refuses a folder in which another run is training. The lock ends with its process."""
    if sys.platform == "win32" or launched_rank(launcher):
        yield
        return
    import fcntl

    work_dir.mkdir(parents=True, exist_ok=True)
    with (work_dir / ".lock").open("w") as file:
        try:
            # Not flock, which the loader workers of a killed run would go on holding.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(
                f"another run is training in {work_dir}; end it, or pass another --work-dir"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield
