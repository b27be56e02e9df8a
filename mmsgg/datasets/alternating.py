"""The sampler of ACBS retraining."""

from typing import Any

import numpy as np

from mmsgg.datasets.samplers import ClassBalancedSampler, occurrences
from mmsgg.registry import DATA_SAMPLERS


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
