"""The one dataset class, over any format."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log
from torch.utils.data import Dataset

from mmsgg import formats
from mmsgg.datasets.extra_labels import read_extra_labels
from mmsgg.datasets.loading import LoadPicture
from mmsgg.datasets.pipeline import build_pipeline, check_reversible, steps
from mmsgg.datasets.seeding import Draw, seeded
from mmsgg.errors import InputError
from mmsgg.evaluation import seen_triplets
from mmsgg.formats.checks import missing_masks, missing_pictures, refuse
from mmsgg.graph import Annotations, SceneGraph, Vocabulary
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


@DATASETS.register_module()
class SceneGraphDataset(Dataset):
    """One split of a data set folder. docs/formats.md explains the options.

    `test_mode` adds the untouched record to each sample, as `gt_graph`, and rules out any random
    choice of labels.
    """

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
        if max_images is not None:
            self.annotations = self.annotations.subset(np.arange(len(self)) < max_images)
        self.vocabulary = self.annotations.vocabulary
        self.extra_labels: list[Annotations] = []
        if extra_labels:
            folders = [extra_labels] if isinstance(extra_labels, str) else extra_labels
            self.extra_labels = read_extra_labels(folders, self.vocabulary, data_root, holdout)
        if dropped := rules.summary():
            print_log(f"{self.annotations.path}: {dropped}", "current")
        if not len(self):
            raise InputError(f"{self.annotations.path}: the {split} split has no images to use")
        # Now, and not hours into an epoch.
        if any(isinstance(step, LoadPicture) for step in flat):
            refuse(list(missing_pictures(self.annotations)))
        if with_mask:
            refuse(list(missing_masks(self.annotations)))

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

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int | Draw) -> dict:
        if not isinstance(index, Draw):
            if not self.test_mode:
                # Another sampler's index: augmentation follows the global generators.
                return self._load(index, ())
            index = Draw(index, (range(len(self))[index],))
        with seeded(index.seed):
            return self._load(index.image, index.ignore_rates)

    def _load(self, index: int, ignore_rates: Sequence[float]) -> dict:
        graph = self.annotations.graph(index, masks=self._masks)
        results = {"graph": graph, "vocabulary": self.vocabulary, "img_id": graph.key}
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
