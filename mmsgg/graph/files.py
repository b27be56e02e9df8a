"""Opening users' files, and the one rule for writing outputs.

An output never destroys what mmsgg did not write, and an earlier result survives until its
replacement is whole. `writing` applies that to one file and `staging` to a folder of results.
"""

import errno
import gzip
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import IO, cast

import msgspec

from mmsgg.errors import InputError

# What decoding raises on bad input.
BAD_JSON = (ValueError, msgspec.DecodeError, RecursionError)

# Formats keep their metadata within this many bytes of one end of the file.
_METADATA_BYTES = 1 << 16
# How our files begin where the format has no place for a `mark`, or version 0.1 left none.
_OUR_BEGINNINGS = {
    ".jsonl": rb'\{"image_id":[^ ].*?"width":\d+,"height":\d+,"entities":\[|\{"video":"',
    ".csv": rb"\xef\xbb\xbfimage_id,subject,predicate,object,score,subject_index,[\w,]+_y2\r\n"
    rb"|(id:ID,:LABEL|:START_ID,:END_ID,:TYPE),image_id,",
    ".dot": rb'digraph "[^\n]*" \{\n  rankdir=LR;\n  node \[shape=box, style=rounded\];\n',
    ".npz": rb"PK\x03\x04.{26}nodes\.npy",
    ".png": rb"\x89PNG.{33}tEXtSoftware\x00mmsgg",
    ".html": rb".*: scene graph report</title>.*Made by mmsgg 0\.1\.0\.</p>",
}


def json_fault(error: Exception) -> str:
    """One of `BAD_JSON` in words."""
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def open_bytes(path: Path, mode: str = "rb") -> IO[bytes]:
    """Opens a file, through gzip if its name ends in .gz."""
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path, mode, compresslevel=6))
    return path.open(mode)


def mark(path: Path) -> str:
    """The text to put in an output's metadata, by which `is_ours` knows the file again.

    It holds the suffix, so that a user's page does not become ours by embedding our chart.
    """
    return f"mmsgg output {path.suffix.lower()}"


def is_ours(path: Path) -> bool:
    """Whether mmsgg wrote this file, judging by its content."""
    try:
        if not path.is_file():
            return False
        with open_bytes(path) as file:
            head = tail = file.read(_METADATA_BYTES)
            if path.suffix.lower() != ".gz":
                file.seek(max(0, path.stat().st_size - _METADATA_BYTES))
                tail = file.read()
    except (OSError, EOFError, zlib.error):
        return False
    beginning = _OUR_BEGINNINGS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    return mark(path).encode() in head + tail or bool(beginning and re.match(beginning, head, re.S))


def _is_free(path: Path, ours: Callable[[Path], bool] = is_ours) -> bool:
    return not os.path.lexists(path) or (path.is_file() and (not path.stat().st_size or ours(path)))


def check_replaceable(path: Path, ours: Callable[[Path], bool] = is_ours) -> None:
    """Refuses an output whose name is taken by anything but an empty file or one of `ours`."""
    if not _is_free(path, ours):
        raise InputError(
            f"{path}: it exists and mmsgg did not write it, so it is not replaced; "
            "move it or choose another name"
        )
    if (parent := next(p for p in path.absolute().parents if p.exists())).is_file():
        raise InputError(f"{path}: {parent} is a file, not a folder")


def free_path(path: Path) -> Path:
    """For a name that we choose: `path` or, if a user's file has it, `a.1.png` for `a.png`."""
    others = (path.with_suffix(f".{n}{path.suffix}") for n in count(1))
    return next(filter(_is_free, chain([path], others)))


@contextmanager
def naming(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Makes a full disk, which Python reports with no file name, name `path`."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
        if full or (partial and str(error.filename) == str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def append(path: Path, content: bytes) -> None:
    """Adds all of `content` to a file, or none of it, so that a full disk leaves no half line."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with naming(path), path.open("ab") as file:
            file.write(content)
    except OSError:
        with suppress(OSError):
            os.truncate(path, size)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block succeeds.

    It replaces any file. For a name that the user chose, use `writing`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The token keeps two writers apart, and the suffix tells libraries the format.
    partial = path.with_name(f".partial-{path.stem[:200]}.{secrets.token_hex(4)}{path.suffix}")
    try:
        with naming(path, partial):
            yield partial
            _sync(partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def writing(path: Path, ours: Callable[[Path], bool] = is_ours) -> Iterator[Path]:
    """As `replacing`, but only over a file that mmsgg wrote."""
    check_replaceable(path, ours)
    with replacing(path) as partial:
        yield partial


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and refuses a second run in it. The lock ends with its process."""
    from filelock import FileLock, Timeout

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path := folder / ".mmsgg.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another run is writing there") from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
            if is_new:
                folder.rmdir()  # Only if nothing was written.
        lock.release()


@contextmanager
def staging(folder: Path, names: Iterable[str], kept: Callable[[Path], None]) -> Iterator[Path]:
    """Yields a new subfolder of `folder` for a run's files, which `publish` moves into place.

    Args:
        names: the files that the run will publish. A user's file of such a name is refused now.
        kept: is told of the subfolder if files remain in it, as after an interruption.
    """
    with locked(folder):
        for name in names:
            check_replaceable(folder / name)
        stage = next(p for n in count(1) if not os.path.lexists(p := folder / f"unfinished-{n}"))
        stage.mkdir()
        try:
            yield stage
        finally:
            _remove_empty([*sorted(stage.rglob("*"), reverse=True), stage])
            if stage.exists():
                kept(stage)


def publish(stage: Path, earlier: Iterable[Path]) -> None:
    """Moves a run's files into the parent folder, and removes our `earlier` files that remain."""
    folder, published = stage.parent, set()
    files = sorted(filter(Path.is_file, stage.rglob("*")), key=lambda file: -len(file.parts))
    stale = list(filter(is_ours, earlier))
    for file in files:
        with naming(file):
            _sync(file)
    for file in files:
        target = free_path(folder / file.relative_to(stage))
        target.parent.mkdir(parents=True, exist_ok=True)
        published.add(file.replace(target))
    for file in set(stale) - published:
        file.unlink()
        _remove_empty(folder / parent for parent in file.relative_to(folder).parents[:-1])


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
