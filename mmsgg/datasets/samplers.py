"""Samplers whose order and augmentation depend on the seed and the epoch alone."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmsgg.datasets.seeding import Draw
from mmsgg.errors import InputError
from mmsgg.graph.annotations import pair_ids
from mmsgg.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class SeededSampler(Sampler[Draw]):
    """Gives each image once an epoch. Every rank works out the same order and takes its share.

    With `round_up`, the order starts over until all ranks have equally many samples.
    """

    def __init__(
        self, dataset: Any, shuffle: bool = True, seed: int | None = None, round_up: bool = True
    ) -> None:
        self.rank, self.world_size = get_dist_info()
        self.shuffle, self.round_up = shuffle, round_up
        self.seed = sync_random_seed() if seed is None else seed
        self.images = np.arange(len(dataset))
        self.epoch = self._skipped = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def skip(self, samples: int) -> None:
        """Makes the next pass, and only that one, start after this rank's first `samples`."""
        self._skipped = samples

    def _total(self) -> int:
        multiple = self.world_size if self.round_up else 1
        return math.ceil(len(self.images) / multiple) * multiple

    def __len__(self) -> int:
        return len(range(self.rank, self._total(), self.world_size))

    def _epoch_images(self, rng: np.random.Generator) -> np.ndarray:
        return self.images

    def _ignore_rates(self, image: int) -> tuple[float, ...]:
        return ()

    def __iter__(self) -> Iterator[Draw]:
        # A generator, because DataLoader makes an iterator that it never uses, and that one
        # must not use up the skip.
        skipped, self._skipped = self._skipped, 0
        epoch = self.epoch
        rng = np.random.default_rng([self.seed, epoch])
        images = self._epoch_images(rng)
        slots = rng.permutation(len(images)) if self.shuffle else np.arange(len(images))
        for slot in np.resize(slots, self._total())[self.rank :: self.world_size][skipped:]:
            # Seeded by the slot, so that two copies of an image are augmented differently.
            image = int(images[slot])
            yield Draw(image, (self.seed, epoch, int(slot), 1), self._ignore_rates(image))


@DATA_SAMPLERS.register_module()
class BiLevelSampler(SeededSampler):
    """BGNN's bi-level resampling (Li et al., 2021).

    A predicate with a share f of the relations has the factor max(1, sqrt(threshold / f)), and an
    image is repeated by the largest factor among its relations. In each copy, a relation is
    ignored with probability drop_rate * (1 - its factor / the image's). A `drop_rate` of 0 is
    plain repeat-factor sampling.
    """

    def __init__(
        self, dataset: Any, threshold: float = 0.1, drop_rate: float = 0.9, **kwargs: Any
    ) -> None:
        super().__init__(dataset, **kwargs)
        if threshold < 0 or drop_rate < 0:
            raise InputError("BiLevelSampler: threshold and drop_rate cannot be negative")
        table = dataset.annotations.relation_table()
        images, predicates = table[:, 0], table[:, 3]
        weights = np.ones(len(table))
        if dataset.one_predicate_per_pair:
            # The expected counts after that filter, where the reference counts one random draw.
            pairs = pair_ids(table)
            weights /= np.bincount(pairs)[pairs]
        counts = np.bincount(predicates, weights)
        factors = np.sqrt(threshold * counts.sum() / np.where(counts, counts, np.inf)).clip(1)
        # Rounded once for the whole run, so every epoch has the same length.
        chance = np.random.default_rng(self.seed).spawn(1)[0].random(len(factors))
        self.factors = np.floor(factors + chance).astype(int)
        self.repeats = np.ones(len(dataset), int)
        np.maximum.at(self.repeats, images, self.factors[predicates])
        self.images = np.repeat(self.images, self.repeats)
        self._rates = (drop_rate * (1 - self.factors[predicates] / self.repeats[images])).clip(0, 1)
        self._starts = np.searchsorted(images, np.arange(len(dataset) + 1))

    def _ignore_rates(self, image: int) -> tuple[float, ...]:
        return tuple(self._rates[self._starts[image] : self._starts[image + 1]].tolist())


def occurrences(labels: np.ndarray, images: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The label and the image of each distinct pair of them, in a dataset of `size` images."""
    return np.divmod(np.unique(labels.astype(np.int64) * size + images), size)


@DATA_SAMPLERS.register_module()
class ClassBalancedSampler(SeededSampler):
    """Draws a predicate, and then one of the images that have it, len(dataset) times an epoch.

    A predicate's chance is its number of images to the `power`, so 0 treats all alike. Images
    without relations count as one more predicate.
    """

    def __init__(self, dataset: Any, power: float = 0.0, **kwargs: Any) -> None:
        super().__init__(dataset, **kwargs)
        table = dataset.annotations.relation_table()
        predicates, images = occurrences(table[:, 3], table[:, 0], len(dataset))
        chances = np.bincount(predicates)[predicates] ** (power - 1.0)
        weights = np.bincount(images, chances, minlength=len(dataset)).astype(float)
        if unrelated := np.count_nonzero(weights == 0):
            weights[weights == 0] = unrelated ** (power - 1.0)
        self.chances = weights / weights.sum()

    def _epoch_images(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.images, len(self.images), p=self.chances)


@DATA_SAMPLERS.register_module()
class AlternatingSampler(ClassBalancedSampler):
    """Balances predicates in the first epoch, the related entities' classes in the second, and so
    on in turn."""

    def __init__(self, dataset: Any, **kwargs: Any) -> None:
        super().__init__(dataset, **kwargs)
        images = dataset.annotations.relation_table()[:, :1]
        classes = dataset.annotations.triplets()[:, :2]
        classes, images = occurrences(classes, images, len(dataset))
        weights = np.bincount(images, 1 / np.bincount(classes)[classes], minlength=len(dataset))
        self.entity_chances = weights / weights.sum() if len(images) else self.chances

    def balances_entities(self, epoch: int) -> bool:
        """Whether `epoch`, counted from 0, is the entity classifier's."""
        return epoch % 2 == 1

    def _epoch_images(self, rng: np.random.Generator) -> np.ndarray:
        if self.balances_entities(self.epoch):
            return rng.choice(self.images, len(self.images), p=self.entity_chances)
        return super()._epoch_images(rng)
