"""Decodes every image and mask of a dataset before training, once: the cache keeps the result."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from mmengine.logging import print_log
from PIL import Image

from mmsgg.datasets.loading import mask_fault
from mmsgg.errors import InputError
from mmsgg.formats.base import Problem
from mmsgg.formats.checks import missing_masks, missing_pictures, reconcile_size, refuse
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Annotations
from mmsgg.graph.files import replacing
from mmsgg.hub import cache_folder

THUMBNAIL_SIDE = 12
# Raise it with any change to what is checked or stored, so that old results are not trusted.
CHECKS_VERSION = 1
_MAX_THREADS = 16


class Fingerprint(msgspec.Struct, array_like=True, gc=False):
    """What decoding an image file showed. `stamp` tells whether the file is still the same."""

    stamp: str
    width: int
    height: int
    digest: bytes
    thumbnail: bytes


def fingerprints(annotations: Annotations) -> list[Fingerprint | None]:
    """Each image's fingerprint, or None if its file is missing or broken."""
    found = (annotations.pictures.find(annotations.file_name(i)) for i in range(len(annotations)))
    # Absolute, so that the cache also serves a run that starts from another folder.
    paths = [os.path.abspath(path) if path else "" for path in found]  # noqa: PTH100
    if not any(paths):
        return [None] * len(paths)
    with _cache_entry(annotations.path.resolve()) as entry:
        known: dict[str, Fingerprint | None] = {}
        with suppress(OSError, msgspec.MsgspecError):
            known = msgspec.msgpack.decode(entry.read_bytes(), type=dict[str, Fingerprint | None])
        unchanged = {
            path for path in paths if (old := known.get(path)) and old.stamp == _stamp(path)
        }
        if new := sorted({*paths} - unchanged - {""}):
            print_log(f"{annotations.path}: checking {len(new):,} images", "current")
            try:
                known.update(zip(new, _in_parallel(_fingerprint, new), strict=True))
            finally:  # An interrupted check keeps its progress.
                _store(entry, msgspec.msgpack.encode(known))
    return [known.get(path) for path in paths]


def check_images(
    annotations: Annotations, prints: Sequence[Fingerprint | None], masks: bool, needed: bool
) -> None:
    """Refuses whatever would stop a loader later: a missing or broken image, a wrong size or,
    with `masks`, a malformed mask. With `needed`, every entity must have a mask."""
    if None in prints:
        refuse(list(missing_pictures(annotations)))
    images = range(len(annotations))
    mask_files = [annotations.mask_file(i) for i in images if masks]
    state = [
        (masks, needed, _stamp(annotations.path), annotations.entity_counts().tolist()),
        [(annotations.key(i), each and each.stamp) for i, each in enumerate(prints)],
        [_stamp(path) for path in mask_files if path],
    ]
    with _cache_entry(annotations.path.resolve(), state) as passed:
        if passed.exists():
            return
        if needed:
            refuse(list(missing_masks(annotations)))
        causes = _in_parallel(partial(_fault, annotations, prints, masks, needed), images)
        file = str(annotations.path)
        refuse([Problem(file, annotations.key(i), why) for i, why in enumerate(causes) if why])
        _store(passed, b"")


def _fault(
    annotations: Annotations,
    prints: Sequence[Fingerprint | None],
    masks: bool,
    needed: bool,
    index: int,
) -> str | None:
    try:
        if image := prints[index]:
            width, height = image.width, image.height
        else:  # Again, for the cause.
            height, width = read_picture(annotations.picture_path(index)).shape[:2]
        graph = annotations.graph(index, masks)
    except InputError as error:
        return str(error).removeprefix(f"{annotations.path}: image {annotations.key(index)!r}: ")
    cause = reconcile_size(graph, width, height, annotations.published)
    return cause or mask_fault(graph, width, height, needed)


def _fingerprint(path: str) -> Fingerprint | None:
    stamp = _stamp(path)
    try:
        pixels = read_picture(path)
    except InputError:
        return None
    height, width = pixels.shape[:2]
    digest = sha256(pixels.data).digest()[:16] + width.to_bytes(4)
    small = Image.fromarray(pixels).resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
    return Fingerprint(stamp, width, height, digest, small.tobytes())


def _stamp(path: str | Path) -> str:
    """Changes when the file does, even if a copy kept its modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Threads are enough, since decoding and hashing release the interpreter."""
    # The image reader sets warning filters, which threads could restore in the wrong order.
    with warnings.catch_warnings(), ThreadPool(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        yield from pool.imap(function, items, chunksize=16)


@contextmanager
def _cache_entry(*key: Any) -> Iterator[Path]:
    """A file of the cache, locked, so that one rank does the work and the others find it done."""
    name = sha256(repr((CHECKS_VERSION, key)).encode()).hexdigest()[:32]
    with ExitStack() as stack:
        folder = cache_folder() / "checked"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{name}.lock"))
        except (OSError, NotImplementedError):  # A read-only home must not stop training.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield folder / name


def _store(entry: Path, content: bytes) -> None:
    with suppress(OSError, InputError), replacing(entry) as file:
        file.write_bytes(content)
