"""Samplers whose order and augmentation depend on the seed and the epoch alone."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dist import get_dist_info, get_rank, sync_random_seed
from torch.utils.data import Sampler

from mmsgg.errors import InputError
from mmsgg.graph.annotations import Annotations, pair_ids
from mmsgg.registry import DATA_SAMPLERS


class Draw(NamedTuple):
    """What a sampler hands to the dataset in place of a bare index.

    `ignore_rates` is the chance that each of the image's relations is ignored; empty for none.
    """

    image: int
    seed: tuple[int, ...]
    ignore_rates: tuple[float, ...] = ()

    def __index__(self) -> int:
        return self.image


@contextmanager
def seeded(seed: tuple[int, ...]) -> Iterator[None]:
    """Seeds the global generators, which mmdet's transforms draw from, and then restores them."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    words = np.random.SeedSequence(seed).generate_state(4)
    random.seed(int(words[0]))
    # Not torch.manual_seed, which would reseed the GPUs too.
    torch.default_generator.manual_seed(int(words[1]))
    np.random.seed(words[2:])
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


class EpochBatches:
    """Makes any batch sampler resumable: it cuts it into epochs of one length, seeds each sample,
    and starts at `step` without loading the batches before it."""

    def __init__(self, batch_sampler: Any, seed: int) -> None:
        self.batch_sampler, self.seed = batch_sampler, seed
        self.sampler, self.batch_size = batch_sampler.sampler, batch_sampler.batch_size
        self.step = 0
        self._epoch, self._batches = -1, list[list]()
        self._source: Iterator[list] = iter(())

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[list[Draw]]:
        epoch, done = divmod(self.step, len(self))
        if isinstance(self.sampler, SeededSampler) and epoch != self._epoch:
            self._epoch = epoch - 1
        # Other samplers may carry state from epoch to epoch, so their indices are drawn again.
        while self._epoch < epoch:
            self._draw_next_epoch()
        for number, batch in enumerate(self._batches[done:], done):
            seed = self.seed, epoch, get_rank(), number
            yield [
                index if isinstance(index, Draw) else Draw(int(index), (*seed, place, 2))
                for place, index in enumerate(batch)
            ]

    def _draw_next_epoch(self) -> None:
        self._epoch += 1
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(self._epoch)
        with seeded((self.seed, self._epoch, 3)):
            # An endless sampler goes on where it was.
            if not (batches := list(islice(self._source, len(self)))):
                self._source = iter(self.batch_sampler)
                batches = list(islice(self._source, len(self)))
        # With drop_last, mmdet's AspectRatioBatchSampler can give one batch fewer than it says.
        self._batches = batches + batches[: len(self) - len(batches)]


def _labels(dataset: Any) -> Annotations:
    """The labels of each sample, with the repeats of any wrapper."""
    return dataset.annotations.subset(dataset.rows()[: len(dataset)])


@DATA_SAMPLERS.register_module()
class SeededSampler(Sampler[Draw]):
    """Gives each image once an epoch. Every rank works out the same order and takes its share.

    With `round_up`, the order starts over until all ranks have equally many samples.
    """

    def __init__(
        self, dataset: Any, shuffle: bool = True, seed: int | None = None, round_up: bool = True
    ) -> None:
        self.rank, self.world_size = get_dist_info()
        self.dataset, self.shuffle, self.round_up = dataset, shuffle, round_up
        self.seed = sync_random_seed() if seed is None else seed
        self.images = np.arange(len(dataset))
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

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
        epoch = self.epoch
        rng = np.random.default_rng([self.seed, epoch])
        images = self._epoch_images(rng)
        slots = rng.permutation(len(images)) if self.shuffle else np.arange(len(images))
        for slot in np.resize(slots, self._total())[self.rank :: self.world_size]:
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
        table = _labels(dataset).relation_table()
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
        table = _labels(dataset).relation_table()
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
        images = _labels(dataset).relation_table()[:, :1]
        classes = _labels(dataset).triplets()[:, :2]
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
