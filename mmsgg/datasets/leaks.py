"""Keeps the images that a model is scored on out of its training, whatever they are called."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log
from scipy.spatial import KDTree

from mmsgg import formats
from mmsgg.datasets.checks import THUMBNAIL_SIDE, Fingerprint, fingerprints
from mmsgg.errors import InputError
from mmsgg.formats.source import Source
from mmsgg.graph import Annotations, Vocabulary

# In levels of 255. Resizing and recompressing a photograph moves its thumbnail by about 4, and
# the two most alike of 850 different photographs were 74 apart.
TOLERANCE = 8
# The share of neighbouring thumbnail pixels that must differ by more than the tolerance. Plain
# images, such as drawings, can differ in all that matters and still have equal thumbnails.
MIN_DETAIL = 0.4


class HeldOut:
    """The validation and test images of `folder`, and those of the splits in `elsewhere`, each of
    which is a dict of `data_root`, `split` and `holdout`."""

    def __init__(
        self,
        folder: str | Path | None,
        holdout: float | None,
        elsewhere: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.wanted = [(folder, split, holdout) for split in ("val", "test") if folder]
        self.wanted += [(e["data_root"], e["split"], e.get("holdout")) for e in elsewhere]

    @cached_property
    def splits(self) -> list[Annotations]:
        found = []
        for folder, split, holdout in dict.fromkeys(self.wanted):
            if not Path(folder).expanduser().exists():
                continue
            source = Source(folder)
            if split == "val" and (holdout or source.lacks_held_out):
                found.append(formats.read(folder, split, holdout=holdout))
            elif split in source.files:
                # A fault in a split that this run may never score is no reason to stop it.
                found.append(source.scan(split)[0])
        return found

    def removed_from(self, training: Annotations, refuse_all: bool) -> Annotations:
        """`training` without its copies of held-out images. If it has nothing else, that is an
        error with `refuse_all`, and otherwise it stays whole."""
        copies = self._copies(training)
        if not copies.all():
            return _without(training, copies)
        if refuse_all:
            raise InputError(
                f"{training.path}: all of its {len(training):,} training images are validation or "
                "test images too, so none is left to train on. Give each split its own images, or "
                "keep train.json alone, and a tenth of it is held out"
            )
        return training

    def read_extra(self, folder: str, vocabulary: Vocabulary) -> Annotations:
        """A further folder's training labels, which need no image files, without any image that
        has the id, the pixels or the very entities of a held-out one."""
        # Asked for "train", a folder with no other split would hold a part of it out.
        extra = formats.read(folder, None if Source(folder).lacks_held_out else "train")
        if not set(extra.vocabulary.predicates) & set(vocabulary.predicates):
            raise InputError(f"{folder}: it shares no predicate with the training data")
        barred = {mark for split in self.splits for marks in _marks(split) for mark in marks}
        known = np.array([not barred.isdisjoint(marks) for marks in _marks(extra)], bool)
        return _without(extra, known | self._copies(extra))

    def _copies(self, annotations: Annotations) -> np.ndarray:
        """bool [N]: which images have the pixels of a held-out one, or are the same photograph
        resized or saved again."""
        ours = fingerprints(annotations)
        splits = self.splits if any(ours) else []
        theirs = [each for split in splits for each in fingerprints(split) if each]
        digests = {each.digest for each in theirs}
        copies = np.array([bool(each and each.digest in digests) for each in ours], bool)
        (rows, small), (_, held) = _detailed(ours), _detailed(theirs)
        if len(small) and len(held):
            gaps, _ = KDTree(held).query(small, p=np.inf, distance_upper_bound=TOLERANCE + 0.5)
            copies[rows[np.isfinite(gaps)]] = True
        return copies


def _detailed(prints: Sequence[Fingerprint | None]) -> tuple[np.ndarray, np.ndarray]:
    """The positions [K] and thumbnails [K, D] of the images that a thumbnail tells apart."""
    shape = -1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3
    rows = np.flatnonzero([each is not None for each in prints])
    pixels = np.frombuffer(b"".join(each.thumbnail for each in prints if each), np.uint8)
    steps = np.abs(np.diff(pixels.reshape(shape).astype(np.int16), axis=2)).max(3)
    detailed = (steps > TOLERANCE).mean((1, 2)) >= MIN_DETAIL
    return rows[detailed], pixels.reshape(-1, 3 * THUMBNAIL_SIDE**2)[detailed]


def _marks(annotations: Annotations) -> list[tuple[Any, ...]]:
    """What identifies each image without its file: its id and, if it has any, its entities."""
    graphs = (annotations.graph(index, masks=False) for index in range(len(annotations)))
    boxes = ((g.key, frozenset((e.label, e.bbox) for e in g.entities)) for g in graphs)
    return [(key, hash(entities)) if entities else (key,) for key, entities in boxes]


def _without(annotations: Annotations, held: np.ndarray) -> Annotations:
    if held.any():
        first = annotations.key(int(held.argmax()))
        message = (
            f"{annotations.path}: {held.sum():,} of {len(held):,} images leave training, since "
            f"they are validation or test images too (the first is {first!r})"
        )
        print_log(message, "current", logging.WARNING)
    return annotations.subset(~held)
