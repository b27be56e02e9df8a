"""The files of a work folder, and how one run is kept from destroying another's."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.graph.files import check_replaceable
from mmsgg.upstream.distributed import launched

MODEL_FILE, METRICS_FILE, LATEST_FILE = "model.safetensors", "metrics.json", "last_checkpoint"
# Exists while the model file is older than the checkpoints, and holds an overwritten run's.
REPLACED = ".replaced"


def is_run_file(path: Path) -> bool:
    """Whether mmsgg wrote this checkpoint, model file or metrics file, judging by its start."""
    with path.open("rb") as file:
        return (b'"protocol"' if path.suffix == ".json" else b"format_version") in file.read(2**20)


def numbered(work_dir: str | Path, prefix: str) -> list[Path]:
    """The files named PREFIX_N.pth, by rising N."""
    pattern = re.compile(rf"{prefix}_(\d+)\.pth")
    named = {path: pattern.fullmatch(path.name) for path in Path(work_dir).glob("*.pth")}
    paths = [path for _, path in sorted((int(m[1]), path) for path, m in named.items() if m)]
    # A damaged iter_N.pth is reported when it is read. The other names may be an mmdet run's.
    return paths if prefix == "iter" else list(filter(is_run_file, paths))


def find_checkpoints(work_dir: str | Path) -> list[Path]:
    """The checkpoints from which a run can go on, with the latest last."""
    by_step, by_epoch = numbered(work_dir, "iter"), numbered(work_dir, "epoch")
    with suppress(OSError):
        if by_epoch and Path(work_dir, LATEST_FILE).read_text().endswith(by_epoch[-1].name):
            return by_step + by_epoch
    return by_epoch + by_step


def resumed_checkpoint(work_dir: str | Path, resume: bool | str | None) -> str | None:
    """`resume` is true for the folder's latest checkpoint, if it has any, or else names one."""
    found = [resume] if isinstance(resume, str) else find_checkpoints(work_dir)
    return str(found[-1]) if resume and found else None


def find_best(work_dir: str | Path, score: str | None = None) -> list[Path]:
    """The checkpoints that `save_best` has kept for one score, or for any."""
    name = re.escape(score.replace("/", "_")) if score else ".+"
    return numbered(work_dir, f"best_{name}_(?:epoch|iter)")


def has_result(work_dir: Path) -> bool:
    """Whether the folder has a model and scores that no later training has outdated."""
    written = (work_dir / MODEL_FILE).exists() and (work_dir / METRICS_FILE).exists()
    return written and not (work_dir / REPLACED).exists()


def checkpoints_to_replace(
    work_dir: Path, resume: bool | str | None, overwrite: bool
) -> list[Path]:
    """Those of a run that this one does not continue. Without `overwrite` that is an error."""
    checkpoints, best = find_checkpoints(work_dir), find_best(work_dir)
    # Going on from any checkpoint but the latest would write over the run's later results.
    named = Path(resume).resolve() if isinstance(resume, str) else None
    if resume and checkpoints and named in (None, checkpoints[-1].resolve()):
        return []
    results = [path for name in (MODEL_FILE, METRICS_FILE) if (path := work_dir / name).exists()]
    # A run that was killed before its first checkpoint starts afresh under --resume.
    if (checkpoints or results or (best and resume is not True)) and not overwrite:
        advice = "Pass --resume to go on from its checkpoint, --overwrite to replace it, or"
        advice = advice if checkpoints else "It has no checkpoint: pass --overwrite alone, or"
        advice = f"To resume from {resume}, pass" if named else advice
        raise InputError(f"{work_dir} already holds a run. {advice} another --work-dir")
    for path in *checkpoints, *results:
        check_replaceable(path, is_run_file)
    return checkpoints + best


def set_aside(work_dir: Path, checkpoints: list[Path], name: str) -> Path:
    """Moves an earlier run's checkpoints to where --resume cannot mistake them for this run's."""
    folder = work_dir / REPLACED / name
    folder.mkdir(parents=True, exist_ok=True)
    for path in checkpoints:
        path.replace(folder / path.name)
    return folder


def where_now(file: str | Path) -> str | Path:
    """The place of a checkpoint that may have been set aside."""
    moved = Path(file).parent.glob(f"{REPLACED}/*/*.pth")
    return max((path for path in moved if path.name == Path(file).name), default=file)


def drop_replaced(work_dir: Path) -> None:
    """Called once the new result is whole."""
    with suppress(FileNotFoundError):
        shutil.rmtree(work_dir / REPLACED)


@contextmanager
def locked(work_dir: Path, launcher: str) -> Iterator[None]:
    """Refuses a folder in which another run is training. The lock ends with its process."""
    if sys.platform == "win32" or launched(launcher).rank:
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
