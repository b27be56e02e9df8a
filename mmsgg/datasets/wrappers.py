"""MMEngine's dataset wrappers, which here also pass on each sample's seed and answer for the
labels inside them; and the reasons why some stock wrappers and samplers cannot work."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from mmengine import dataset as stock

from mmsgg.config.wrappers import nested, unwrapped
from mmsgg.datasets.samplers import Draw
from mmsgg.errors import InputError
from mmsgg.graph import Annotations, Vocabulary
from mmsgg.registry import DATASETS

_VIDEO = "it reads the frames of mmdet's video datasets"
_REFUSED = {
    "MultiImageMixDataset": "mixing images would leave relations on the wrong objects",
    "TrackImgSampler": _VIDEO,
    "TrackAspectRatioBatchSampler": _VIDEO,
    "MultiDataAspectRatioBatchSampler": (
        "its number of batches differs between epochs and ranks; use AspectRatioBatchSampler"
    ),
    "GroupMultiSourceSampler": (
        "it hangs if one source has no upright or no wide image; use MultiSourceSampler"
    ),
}
_WRAPPERS = ("RepeatDataset", "ClassBalancedDataset", "ConcatDataset")
_OF_CONCATENATED = ("MultiSourceSampler", "MultiDataSampler", "CustomSampleSizeSampler")
_RESAMPLING = {
    *("RepeatDataset", "ClassBalancedDataset", "InfiniteSampler", "ClassAwareSampler"),
    *("BiLevelSampler", "ClassBalancedSampler", "AlternatingSampler", *_OF_CONCATENATED),
}


def check_loader(loader: Mapping[str, Any], stage: str) -> None:
    """Refuses the config of a "train", "val" or "test" loader if a part of it cannot work."""
    parts = [*nested(loader["dataset"]), loader.get("sampler"), loader.get("batch_sampler")]
    for kind in (part.get("type") for part in parts if part):
        scope, _, name = getattr(kind, "__name__", str(kind)).rpartition(".")
        reason = _REFUSED.get(name)
        if name in _WRAPPERS and scope not in ("", "mmsgg"):
            reason = f"it hides the labels from the model; write {name!r} without {scope!r}"
        elif name in _RESAMPLING and stage != "train":
            reason = "scoring must see each image once"
        elif name in _OF_CONCATENATED and "datasets" not in loader["dataset"]:
            reason = "it draws from the parts of a ConcatDataset, and this dataset is not one"
        if reason:
            raise InputError(f"{stage}_dataloader cannot use {name}: {reason}")


class _Wrapper:
    """What the runner, hooks, heads and samplers ask of a dataset. Counts are those of the
    labels, without the repeats."""

    dataset: Any
    _get_ori_dataset_idx: Any

    @property
    def parts(self) -> Sequence[Any]:
        return [self.dataset]

    def _locate(self, index: int) -> tuple[Any, int]:
        return self.dataset, self._get_ori_dataset_idx(index)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.parts[0].vocabulary

    @property
    def split(self) -> str:
        return "+".join(dict.fromkeys(part.split for part in self.parts))

    @property
    def one_predicate_per_pair(self) -> bool:
        return all(part.one_predicate_per_pair for part in self.parts)

    @property
    def extra_labels(self) -> list[Annotations]:
        return [extra for part in self.parts for extra in part.extra_labels]

    @cached_property
    def annotations(self) -> Annotations:
        first, *others = each = [part.annotations for part in self.parts]
        graphs = (labels.graph(i, masks=False) for labels in each for i in range(len(labels)))
        return Annotations(self.vocabulary, graphs, first.path) if others else first

    def predicate_counts(self) -> np.ndarray:
        return np.sum([part.predicate_counts() for part in self.parts], axis=0)

    def seen_triplets(self) -> Counter[tuple[str, str, str]]:
        seen = Counter[tuple[str, str, str]]()
        for part in self.parts:
            seen.update(part.seen_triplets())
        return seen

    def get_data_info(self, index: int | Draw) -> dict:
        part, inner = self._locate(int(index))
        return part.get_data_info(inner)

    def get_cat_ids(self, index: int | Draw) -> list[int]:
        part, inner = self._locate(int(index))
        return part.get_cat_ids(inner)

    def __getitem__(self, index: int | Draw) -> dict:
        part, inner = self._locate(int(index))
        return part[index._replace(image=inner) if isinstance(index, Draw) else inner]


@DATASETS.register_module()
class RepeatDataset(_Wrapper, stock.RepeatDataset):
    """Goes through `dataset` several `times` in an epoch."""

    def rows(self) -> np.ndarray:
        return np.tile(self.dataset.rows(), self.times)


@DATASETS.register_module()
class ClassBalancedDataset(_Wrapper, stock.ClassBalancedDataset):
    """Repeats the images of rare entity classes. BiLevelSampler does so for rare predicates."""

    def rows(self) -> np.ndarray:
        return self.dataset.rows()[self.repeat_indices]


@DATASETS.register_module()
class ConcatDataset(_Wrapper, stock.ConcatDataset):
    """Joins `datasets`. Where their class lists differ, all of them get the union, by name."""

    def __init__(
        self, datasets: Sequence[Any], lazy_init: bool = False, ignore_keys: Any = None
    ) -> None:
        built = [DATASETS.build(each) if isinstance(each, dict) else each for each in datasets]
        if len({part.vocabulary for part in built}) > 1:
            union = _union([part.vocabulary for part in built])
            built = [_built_with(union, each) for each in datasets]
        # Not through MMEngine's constructor, which takes no wrapper that is already built.
        self.datasets, self._metainfo = built, built[0].metainfo
        self._fully_initialized = False
        self.full_init()
        if all(getattr(part, "test_mode", False) for part in built):
            ids = Counter(self.annotations.key(index) for index in range(len(self)))
            if (common := ids.most_common(1)[0])[1] > 1:
                raise InputError(
                    f"ConcatDataset: two of its images have the id {common[0]!r}, and scores go by "
                    "id. Score the datasets one at a time"
                )

    @property
    def parts(self) -> Sequence[Any]:
        return self.datasets

    def _locate(self, index: int) -> tuple[Any, int]:
        part, inner = self._get_ori_dataset_idx(index)
        return self.datasets[part], inner

    def rows(self) -> np.ndarray:
        starts = np.cumsum([0, *(len(part.annotations) for part in self.datasets)])
        return np.concatenate([part.rows() + starts[i] for i, part in enumerate(self.datasets)])


def _union(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    entities, predicates, stuff = (
        tuple(dict.fromkeys(chain.from_iterable(getattr(each, kind) for each in vocabularies)))
        for kind in ("entities", "predicates", "stuff")
    )
    # Panoptic models take things first.
    return Vocabulary(
        (*(name for name in entities if name not in stuff), *stuff), predicates, stuff
    )


def _built_with(vocabulary: Vocabulary, dataset: Any) -> Any:
    if not isinstance(dataset, dict):
        raise InputError("ConcatDataset: the class lists differ; give all parts one `vocabulary`")
    dataset = deepcopy(dataset)
    for each in unwrapped(dataset):
        each["vocabulary"] = vocabulary
    return DATASETS.build(dataset)
