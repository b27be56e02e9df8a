"""Keeps a folder's index up to date, and ranks its images for a query."""

import hashlib
import os
import random
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import msgspec
import numpy as np
from rich.console import Console
from rich.progress import track

from mmsgg import hub
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.graph.files import is_ours
from mmsgg.inference.backends.stages import MODEL_FILE
from mmsgg.inference.inferencer import BUILT_IN, OnError, SceneGraphInferencer
from mmsgg.inference.inputs import files_below, is_picture, source_below
from mmsgg.inference.search.free_words import FreeWords
from mmsgg.inference.search.matching import Matcher
from mmsgg.inference.search.own_names import OwnNames
from mmsgg.inference.search.query import Triplet
from mmsgg.inference.search.results import Match, joint_score, to_match
from mmsgg.inference.search.store import WEIGHT, opened

#: Raise it when entries or sketches change their meaning. Folders are then indexed again.
FORMAT = 3
MAX_TOP_K = 10_000
# One image is decoded and stored while the model runs on another.
THREADS = 2


class ImageIndex:
    """The images below a folder, as one model sees them. Threads and processes may share one.

    Args:
        model: a `SceneGraphInferencer`, or what that takes. It is loaded only to index an image.
        progress: show a bar on standard error, if that is a terminal.
        options: `device`, `batch_size` and `fast`, for loading the model.

    Attributes:
        path: the index's file, in the user's cache.
    """

    def __init__(
        self,
        folder: str | Path,
        model: SceneGraphInferencer | str | Path | None = None,
        progress: bool = True,
        **options: Any,
    ) -> None:
        self.folder, self.progress = Path(folder).expanduser(), progress
        if not (str(folder) and self.folder.is_dir()):
            raise InputError(f"{folder}: there is no such folder")
        self._loaded, self._lock = None, Lock()
        if isinstance(model, SceneGraphInferencer):
            self._loaded, model = model, model.backend.header.path
        path = MODEL_FILE if model is None or str(model) == BUILT_IN else Path(model)
        self._model = None if path.resolve() == MODEL_FILE else path
        if self._model is None:  # Only the CPU's backend hands out patches.
            if str(options.get("device") or "cpu") != "cpu":
                raise InputError("the built-in model indexes on the CPU; leave the device out")
            options["device"] = "cpu"
            if self._loaded and not hasattr(self._loaded.backend, "encode"):
                self._loaded = None
        self._options, self.path = options, _index_file(self.folder, self._model)

    def _inferencer(self) -> SceneGraphInferencer:
        with self._lock:
            if self._loaded is None:
                self._loaded = SceneGraphInferencer(self._model, progress=False, **self._options)
            return self._loaded

    @cached_property
    def _matcher(self) -> Matcher:
        if self._model is None:
            return FreeWords(lambda: self._inferencer().backend)  # type: ignore[arg-type,return-value]
        # The index knows the model's names, so that a query need not import torch.
        with opened(self.path) as store:
            names = store.note("vocabulary")
        if names is None:
            names = msgspec.json.encode(self._inferencer().vocabulary)
            with opened(self.path, writes=True) as store:
                store.set_note("vocabulary", names)
        return OwnNames(msgspec.json.decode(names, type=Vocabulary), self._inferencer)

    def __len__(self) -> int:
        """The number of indexed images."""
        with opened(self.path) as store:
            return len(store)

    def faults(self) -> list[str]:
        """A message for each image that could not be read. It is tried again once it changes."""
        with opened(self.path) as store:
            return store.faults()

    def _list(self) -> tuple[str, list[str], list[int], bytes]:
        """The prefix of the files' names, the names, their stamps, and a digest of those."""
        root = os.path.join(self.folder, "")  # noqa: PTH118
        files = list(files_below(root, set()))
        stamps = list(map(file_stamp, files))
        digest = _digest(os.fsencode("\0".join(files)), np.array(stamps, np.int64).tobytes())
        return root, files, stamps, digest.encode()

    def _indexed_listing(self) -> bytes | None:
        """The digest of the folder if the index is whole, which saves reading a row a file."""
        with opened(self.path) as store:
            return store.note("listing")

    def pending(self) -> list[str]:
        """The paths below the folder of new and changed images. Those that are gone are dropped."""
        root, files, stamps, listing = self._list()
        if listing == self._indexed_listing():
            return []
        by_path = {file[len(root) :]: stamp for file, stamp in zip(files, stamps, strict=True)}
        with opened(self.path, writes=True) as store:
            new = {path: _is_wanted(self.folder / path) for path in store.compare(by_path)}
            for path in (path for path, wanted in new.items() if not wanted):
                store.put(path, by_path[path])
            if not new:
                store.set_note("listing", listing)
        return [path for path, wanted in new.items() if wanted]

    def add(self, path: str) -> None:
        """Indexes one of the `pending` images. Raises an `InputError` if it cannot be read."""
        for error in self._add([path]):
            raise error

    def _add(self, paths: Sequence[str]) -> list[InputError]:
        rows: list[tuple] = []
        errors, unseen, images = [], [], []
        for path in paths:
            stamp = file_stamp(file := str(self.folder / path))
            digest = _content_digest(file)
            with opened(self.path) as store:
                if store.has(path, stamp):  # Another process was first.
                    continue
                twin = store.twin(digest)
            if twin:
                rows.append((path, stamp, digest, twin))
                continue
            try:
                images.append(source_below(self.folder, file).read())
                unseen.append((path, stamp, digest))
            except InputError as error:
                errors.append(error)
                rows.append((path, stamp, None, None, str(error).encode(errors="replace").decode()))
        entries = self._matcher.entries(images) if images else ()
        rows += [(*row, entry) for row, entry in zip(unseen, entries, strict=True)]
        with opened(self.path, writes=True) as store:
            for row in rows:
                store.put(*row)
        return errors

    def update(self, on_error: OnError = None) -> int:
        """Indexes what is new or changed, and returns how many images that was.

        Args:
            on_error: is given the error of an image that cannot be read. By default it is a
                warning. Either way the other images are indexed.
        """
        if not (paths := self.pending()):
            return 0
        # Processes that index one folder then share the work.
        random.Random().shuffle(paths)
        size, pool = max(self._options.get("batch_size") or 1, 1), ThreadPoolExecutor(THREADS)
        batches = [paths[start : start + size] for start in range(0, len(paths), size)]
        console = Console(stderr=True, force_jupyter=False)
        bar: dict = {"console": console, "disable": not (self.progress and console.is_terminal)}
        title, steps = f"Indexing {len(paths):,} images", pool.map(self._add, batches)
        try:
            for errors in track(steps, title, len(batches), transient=True, **bar):
                for error in errors:
                    (on_error or _warn)(error)
        finally:
            pool.shutdown(cancel_futures=True)
        self.pending()
        return len(paths)

    def read(self, query: str) -> list[Triplet]:
        """The triplets that a query is taken to mean."""
        return self._matcher.read(query)

    def search(
        self, query: str, top_k: int = 10, *, update: bool = True, on_error: OnError = None
    ) -> list[Match]:
        """The best images first.

        Args:
            query: a triplet such as "person riding bike", or several joined by "and". Any part may
                be `*`. An image's score is the geometric mean of its best match for each,
                which the built-in model lowers for a crowded image.
            update: first index what is new or changed. `on_error` is `update`'s.
        """
        if top_k not in range(1, MAX_TOP_K + 1):
            raise InputError(f"top-k must be from 1 to {MAX_TOP_K:,}, not {top_k}")
        if not update:
            return self._rank(self.read(query), top_k)
        # Checking a large folder takes as long as ranking it, and seldom finds a change.
        indexed = self._indexed_listing()
        with ThreadPoolExecutor(1) as pool:
            listing, triplets = pool.submit(self._list), self.read(query)
            matches = self._rank(triplets, top_k) if indexed else []
        if listing.result()[3] != indexed:
            self.update(on_error)
            matches = self._rank(triplets, top_k)
        return matches

    def _rank(self, triplets: list[Triplet], top_k: int) -> list[Match]:
        matcher = self._matcher
        with opened(self.path) as store:
            sketches = store.sketches()
            rough = sketches[WEIGHT].astype(float) ** len(triplets)
            for triplet in triplets:
                rough *= matcher.estimate(triplet, sketches)
            count = min(max(matcher.shortlist, 2 * top_k), int(np.count_nonzero(rough)))
            best = np.argpartition(-rough, count - 1)[:count]
            shortlist = [store.entry(image) for image in sketches.ids[best]]
        found = [(path, entry, matcher.match(triplets, entry)) for path, entry in shortlist]
        found = [each for each in found if all(each[2])]
        found.sort(key=lambda each: (-joint_score(*each[1:]), each[0]))
        return [
            to_match(source_below(self.folder, str(self.folder / path)), entry, places)
            for path, entry, places in found[:top_k]
        ]


def _index_file(folder: Path, model: Path | None) -> Path:
    """The file for this folder and model. That of the model's earlier weights is deleted."""
    if model is None:
        version = MODEL_FILE.read_bytes() + hub.PINNED[hub.OWL_VIT][1].encode()
    elif model.is_file():
        version = b"%d %d" % (model.stat().st_size, model.stat().st_mtime_ns)
    else:
        raise InputError(f"{model}: no such model file")
    places = (os.fsencode(each.resolve()) if each else b"" for each in (folder, model))
    name, cache = _digest(*places), hub.cache_folder() / "search"
    path = cache / f"{name}-{_digest(version, b'%d' % FORMAT)}.sqlite"
    for earlier in cache.glob(f"{name}-*"):
        if not earlier.name.startswith(path.name):
            earlier.unlink(missing_ok=True)
    return path


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def file_stamp(file: str) -> int:
    """A number that changes whenever the file may have."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _content_digest(file: str) -> bytes:
    """By this a copied, renamed or touched image is known without running the model."""
    with suppress(OSError):
        if Path(file).is_file():
            with Path(file).open("rb") as content:
                return hashlib.file_digest(content, "sha256").digest()[:16]
    return b""


def _is_wanted(file: Path) -> bool:
    """Whether it is an image, other than our own drawing, or a folder that cannot be listed."""
    return os.path.isdir(file) or (is_picture(str(file)) and not _is_drawing(file))  # noqa: PTH112


def _is_drawing(file: Path) -> bool:
    return file.suffix == ".png" and is_ours(file)


def _warn(error: InputError) -> None:
    warnings.warn(str(error), stacklevel=1)
