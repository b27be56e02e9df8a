"""Recognises a data set by its files, and reads its splits into checked records."""

from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from types import ModuleType

import numpy as np

from mmsgg.errors import InputError
from mmsgg.formats import (
    gqa,
    openimages,
    openimages_csv,
    own,
    psg,
    reltr,
    sgg_benchmark,
    vg150,
    vrd,
)
from mmsgg.formats.base import Problem, Split, find
from mmsgg.formats.checks import Checker, check_class_lists, check_masks, refuse, sound_records
from mmsgg.formats.filters import Filters
from mmsgg.graph import Annotations, SceneGraph, Vocabulary

# RelTR's split files have the same names as ours. Otherwise ours wins, so that labels converted
# into their own folder are the ones used.
READERS = (reltr, own, vrd, vg150, psg, openimages, openimages_csv, gqa, sgg_benchmark)
HOLDOUT = 0.1
# The one split of a file whose name does not say which split it is.
WHOLE = "all"


def _readers_of(folder: Path) -> Iterator[ModuleType]:
    return (reader for reader in READERS if find(folder, *reader.MARKERS))


def _locate_file(path: Path) -> tuple[ModuleType, Path, dict[str, Path]]:
    """A file's reader, folder and splits. Some layouts keep the file one level down."""
    for folder in (path.absolute().parent.parent, path.parent):
        for reader in _readers_of(folder):
            marked = any(path.absolute() in folder.absolute().glob(m) for m in reader.MARKERS)
            try:
                files = reader.split_files(folder)
            except InputError:
                # Another data set's gaps are no reason to refuse a file that stands alone.
                if marked and reader is not own:
                    raise
                continue
            mine = {split: file for split, file in files.items() if file.samefile(path)}
            if mine or marked:
                return reader, folder, mine or files
    return own, path.parent, {WHOLE: path}


def _locate(path: Path) -> tuple[ModuleType, Path, dict[str, Path]]:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        return _locate_file(path)
    if reader := next(_readers_of(path), None):
        return reader, path, reader.split_files(path)
    layouts = ", ".join(f"{reader.MARKERS[0]} ({reader.NAME})" for reader in READERS)
    raise InputError(f"{path}: no data set found; looked for {layouts}")


class Source:
    """An annotation file or a data set folder. `files` has the splits that are really stored."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.reader, self.folder, self.files = _locate(self.path)
        if not self.files:
            raise InputError(f"{path}: no file of this {self.reader.NAME} data set names a split")
        self.lacks_held_out = self.path.is_dir() and list(self.files) == ["train"]
        self.splits = ["train", "val"] if self.lacks_held_out else list(self.files)

    def choose(self, split: str | None) -> str:
        """The stored split that a request means."""
        names = list(self.files)
        if len(names) == 1 and (split is None or names == [WHOLE]):
            return names[0]
        if split not in names:
            wanted = "choose a split" if split is None else f"there is no {split!r} split"
            raise InputError(f"{self.path}: {wanted}; it has {', '.join(names)}")
        return split

    def chosen(self, split: str | None) -> list[str]:
        """The same, where no request means every split."""
        return list(self.files) if split is None else [self.choose(split)]

    def benchmark_filters(self, split: str | None) -> Filters:
        """What this format's benchmark, and so its shipped config, leaves out of a split."""
        options = getattr(self.reader, "FILTERS", {})
        if split == "train":
            options = getattr(self.reader, "TRAINING_FILTERS", options)
        return Filters.of(options)

    def load(self, split: str) -> Split:
        """A stored split, unchecked."""
        return own.load_file(self.path) if split == WHOLE else self.reader.load(self.folder, split)

    def scan(
        self, split: str, filters: Filters | None = None, vocabulary: Vocabulary | None = None
    ) -> tuple[Annotations, list[Problem], list[str]]:
        """A stored split's usable images, the faults of the others, and every key before
        filtering."""
        loaded, problems, keys = self.load(split), list[Problem](), []
        if filters:
            filters.check_names(loaded.path, _droppable(loaded.vocabulary, vocabulary))
        other = vocabulary is not None and vocabulary != loaded.vocabulary
        checker = Checker(vocabulary, "the model's vocabulary") if vocabulary and other else None

        def graphs() -> Iterator[SceneGraph]:
            for graph in sound_records(loaded, problems):
                keys.append(graph.key)
                if filters and not filters.apply(graph, loaded.pictures):
                    continue
                if checker and (causes := list(checker.faults(graph))):
                    problems.extend(Problem(str(loaded.path), graph.key, c) for c in causes)
                else:
                    yield graph

        names, finish = vocabulary or loaded.vocabulary, loaded.finish or check_masks
        annotations = Annotations(
            names, graphs(), loaded.path, loaded.pictures, finish, loaded.mask_file
        )
        return annotations, problems, keys

    def read(self, split: str, filters: Filters | None = None) -> Annotations:
        """A stored split, whole, if it has no fault."""
        annotations, problems, _ = self.scan(split, filters)
        refuse(problems)
        return annotations


def _droppable(own: Vocabulary, given: Vocabulary | None) -> list[str]:
    """The predicates that a filter may name. GQA's config also serves data that lacks its two."""
    return [*own.predicates, *(given.predicates if given else ()), *gqa.SIDES]


def _held_out(path: Path, keys: list[str], share: float) -> set[str]:
    """The images whose ids hash lowest, so that neither the order of the file nor the run's
    seed moves an image from one side to the other."""
    if not 0 < share < 1:
        raise InputError(f"holdout must be between 0 and 1, not {share}")
    if len(keys) < 2:
        raise InputError(f"{path}: too few images to hold one out; add a validation split")
    count = min(max(1, round(share * len(keys))), len(keys) - 1)
    return set(sorted(keys, key=lambda key: blake2b(key.encode()).digest())[:count])


def splits(path: str | Path) -> list[str]:
    """The splits that `read` can give. A folder with training labels alone also has "val"."""
    return Source(path).splits


def read(
    path: str | Path,
    split: str | None = None,
    *,
    filters: Filters | None = None,
    vocabulary: Vocabulary | None = None,
    holdout: float | None = None,
) -> Annotations:
    """The checked labels of one split; `split` may be left out where only one is stored.

    `vocabulary` replaces the data's own, and must have every name in use. `holdout` is a share
    of the training images that stands in for "val" and is left out of "train".
    """
    source = Source(path)
    if vocabulary:
        check_class_lists("the given vocabulary", vocabulary := vocabulary.composed())
    if holdout is None and source.lacks_held_out:
        holdout = HOLDOUT
    share = holdout if split in ("train", "val") else None
    stored = source.choose(split if share is None else "train")
    annotations, problems, keys = source.scan(stored, filters, vocabulary)
    refuse(problems)
    if share is None:
        return annotations
    held = _held_out(annotations.path, keys, share)
    is_held = np.array([annotations.key(i) in held for i in range(len(annotations))], bool)
    return annotations.subset(is_held == (split == "val"))
