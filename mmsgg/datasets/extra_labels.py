"""Labels without pictures, from other folders than the training data's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmsgg import formats
from mmsgg.errors import InputError
from mmsgg.formats.source import Source
from mmsgg.graph import Annotations, Vocabulary


def read_extra_labels(
    folders: Sequence[str], vocabulary: Vocabulary, data_root: str | Path, holdout: float | None
) -> list[Annotations]:
    """Each folder's training split, without any image whose id `data_root` holds out."""
    splits = {*formats.splits(data_root), *["val"] * bool(holdout)} - {"train"}
    held_out = [formats.read(data_root, split, holdout=holdout) for split in splits]
    barred = {key for annotations in held_out for key in _keys(annotations)}
    found = []
    for folder in folders:
        # Asked for "train", a folder with no other split would hold a part of it out.
        extra = formats.read(folder, None if Source(folder).lacks_held_out else "train")
        if not set(extra.vocabulary.predicates) & set(vocabulary.predicates):
            raise InputError(f"{folder}: it shares no predicate with the training data")
        found.append(extra.subset(np.array([key not in barred for key in _keys(extra)], bool)))
    return found


def _keys(annotations: Annotations) -> list[str]:
    return [annotations.key(index) for index in range(len(annotations))]
