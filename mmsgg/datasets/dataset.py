"""The one dataset class, over any format."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmsgg import formats
from mmsgg.datasets.checks import check_images, fingerprints
from mmsgg.datasets.leaks import HeldOut
from mmsgg.datasets.loading import LoadPicture
from mmsgg.datasets.pipeline import build_pipeline, check_reversible, steps
from mmsgg.datasets.samplers import Draw, seeded
from mmsgg.errors import InputError
from mmsgg.evaluation import seen_triplets
from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.registry import DATASETS


def _as_vocabulary(names: Mapping[str, Sequence[str]] | Vocabulary | None) -> Vocabulary | None:
    if not isinstance(names, Mapping):
        return names
    for kind, listed in names.items():
        if isinstance(listed, str):  # ("cat") is a string, which would become three classes.
            raise InputError(f"vocabulary: {kind} must be a list of names, not {listed!r}")
    return Vocabulary(**{kind: tuple(listed) for kind, listed in names.items()})


def vocabulary_of(metainfo: Mapping[str, Sequence[str]]) -> Vocabulary:
    """The names in a dataset's `metainfo`, which MMEngine hands on as `dataset_meta`."""
    names = metainfo["classes"], metainfo["predicates"], metainfo.get("stuff", ())
    return Vocabulary(*map(tuple, names))


def _one_per_pair(graph: SceneGraph) -> list[int]:
    """The positions of one relation for each pair, drawn evenly from the pair's relations."""
    pairs = defaultdict(list)
    for i, relation in enumerate(graph.relations):
        pairs[relation.subject, relation.object].append(i)
    return [group[np.random.randint(len(group))] for group in pairs.values()]


def _positions(indices: int | Sequence[int], count: int) -> np.ndarray:
    """MMEngine's `indices`: the first n images, the last -n, or those that a list names."""
    rows, wanted = np.arange(count), np.asarray(indices)
    if wanted.dtype.kind != "i" or wanted.ndim > 1:
        raise InputError(f"indices must be a whole number or a list of them, not {indices!r}")
    if not wanted.ndim:
        return rows[:wanted] if wanted >= 0 else rows[wanted:]
    if len(outside := wanted[(wanted < -count) | (wanted >= count)]):
        raise InputError(f"indices: there is no image {outside[0]} among {count:,}")
    return rows[wanted]


@DATASETS.register_module()
class SceneGraphDataset(BaseDataset):
    """One split of a data set folder. docs/data-loading.md explains the options.

    It answers all that MMEngine's wrappers and samplers ask of a `BaseDataset`, but keeps its
    labels in `annotations`, and so has no use for that class's own loading.

    `test_mode` adds the untouched record to each sample, as `gt_graph`, and rules out any random
    choice of labels.
    """

    _fully_initialized = True

    def __init__(
        self,
        data_root: str | Path,
        split: str = "train",
        pipeline: Sequence[dict | Callable] = (),
        test_mode: bool = False,
        vocabulary: Mapping[str, Sequence[str]] | Vocabulary | None = None,
        holdout: float | None = None,
        one_predicate_per_pair: bool = False,
        filters: Mapping[str, Any] | None = None,
        max_images: int | None = None,
        extra_labels: str | Sequence[str] | None = None,
        indices: int | Sequence[int] | None = None,
        held_out: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        if Path(data_root).is_file():
            raise InputError(f"{data_root}: give the data set's folder, not one of its files")
        if test_mode and one_predicate_per_pair:
            raise InputError("one_predicate_per_pair draws labels at random; it is for training")
        self.data_root, self.split, self.test_mode = data_root, split, test_mode
        self.one_predicate_per_pair = one_predicate_per_pair
        self.pipeline = build_pipeline(pipeline)
        flat = list(steps(self.pipeline.transforms))
        if test_mode:
            check_reversible(flat)
        with_mask = any(getattr(step, "with_mask", False) for step in flat)
        self._masks = test_mode or with_mask
        rules = formats.Filters.of(filters)
        self.annotations = formats.read(
            data_root, split, filters=rules, vocabulary=_as_vocabulary(vocabulary), holdout=holdout
        )
        self.vocabulary = self.annotations.vocabulary
        if dropped := rules.summary():
            print_log(f"{self.annotations.path}: {dropped}", "current")
        for limit in indices, max_images:
            if limit is not None:
                self.annotations = self.annotations.subset(_positions(limit, len(self)))
        if not len(self):
            raise InputError(f"{self.annotations.path}: the {split} split has no images to use")

        loads = any(isinstance(step, LoadPicture) for step in flat)
        unseen = HeldOut(data_root if split == "train" else None, holdout, held_out)
        if not (test_mode or self.annotations.published):
            self.annotations = unseen.removed_from(self.annotations, refuse_all=loads)
        folders = [extra_labels] if isinstance(extra_labels, str) else extra_labels or ()
        self.extra_labels = [unseen.read_extra(folder, self.vocabulary) for folder in folders]
        self._sizes = self._checked_sizes(with_mask) if loads else None

    def _checked_sizes(self, with_mask: bool) -> np.ndarray:
        """int [N, 2]: each image's width and height. Faults are refused now, not hours later."""
        if not self.vocabulary.predicates:
            raise InputError(f"{self.annotations.path}: these labels have boxes but no relations")
        prints = fingerprints(self.annotations)
        check_images(self.annotations, prints, self._masks, with_mask)
        return np.array([(each.width, each.height) if each else (0, 0) for each in prints])

    @property
    def metainfo(self) -> dict[str, tuple[str, ...]]:
        names = self.vocabulary
        return {"classes": names.entities, "predicates": names.predicates, "stuff": names.stuff}

    def predicate_counts(self) -> np.ndarray:
        """int [P]: the number of relations of each predicate, before any resampling."""
        return self.annotations.predicate_counts()

    def seen_triplets(self) -> Counter[tuple[str, str, str]]:
        """How often each (subject, predicate, object) occurs; any other triplet is zero-shot."""
        seen = seen_triplets(self.annotations)
        for extra in self.extra_labels:  # Seen too, but the frequency groups are the data's own.
            seen.update(dict.fromkeys(seen_triplets(extra), 0))
        return seen

    def rows(self) -> np.ndarray:
        """int [N]: the position in `annotations` of each sample. Wrappers repeat some."""
        return np.arange(len(self))

    def get_data_info(self, index: int | Draw) -> dict:
        """An image's id and real size, which samplers read to group by aspect ratio."""
        if self._sizes is None:
            graph = self.annotations.graph(int(index), masks=False)
            width, height = graph.width, graph.height
        else:
            width, height = self._sizes[int(index)].tolist()
        return {"img_id": self.annotations.key(int(index)), "width": width, "height": height}

    def get_cat_ids(self, index: int | Draw) -> list[int]:
        """The classes of an image's entities."""
        return self.annotations.subset(np.array([int(index)])).entity_table()[:, 1].tolist()

    def get_subset_(self, indices: int | Sequence[int]) -> None:
        rows = _positions(indices, len(self))
        self.annotations = self.annotations.subset(rows)
        self._sizes = None if self._sizes is None else self._sizes[rows]

    def get_subset(self, indices: int | Sequence[int]) -> Self:
        part = copy(self)
        part.get_subset_(indices)
        return part

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int | Draw) -> dict:
        if not isinstance(index, Draw):
            if not self.test_mode:
                # A bare index: augmentation follows the global generators.
                return self._load(index, ())
            index = Draw(index, (range(len(self))[index],))
        with seeded(index.seed):
            return self._load(index.image, index.ignore_rates)

    def _load(self, index: int, ignore_rates: Sequence[float]) -> dict:
        graph = self.annotations.graph(index, masks=self._masks)
        results = {"graph": graph, "vocabulary": self.vocabulary, "img_id": graph.key}
        results["published"] = self.annotations.published
        if graph.file_name:
            results["img_path"] = str(self.annotations.picture_path(index))
        if self.test_mode:
            if any(ignore_rates):
                raise InputError("validation and test labels are never resampled")
            return self.pipeline(results | {"gt_graph": graph})
        ignored = np.flatnonzero(np.random.random(len(ignore_rates)) < ignore_rates).tolist()
        if self.one_predicate_per_pair:
            kept = _one_per_pair(graph)
            graph.relations = [graph.relations[i] for i in kept]
            ignored = np.flatnonzero(np.isin(kept, ignored)).tolist()
        return self.pipeline(results | {"ignored_relations": set(ignored)})
