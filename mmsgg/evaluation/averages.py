"""Recall over a data set: a share within each image, then a mean over images.

Images carry weights, all 1 for the scores themselves, so that a bootstrap resample is only
another vector of weights.
"""

import numpy as np


class ImageMeans:
    """Per class, the mean share of an image's triplets that have a property, over the images
    in which the class occurs."""

    def __init__(
        self, image: np.ndarray, label: np.ndarray, classes: int, found: np.ndarray
    ) -> None:
        """`image` and `label` are [G]; `found` is bool [C, G], for C properties."""
        stride = image.max(initial=0) + 1
        cells, cell = np.unique(label.astype(np.int64) * stride + image, return_inverse=True)
        self._shares = np.array([np.bincount(cell, row) for row in found]) / np.bincount(cell)
        self._image = cells % stride
        self._present, self._starts = np.unique(cells // stride, return_index=True)
        self._classes = classes

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[C, classes] percentages, NaN for a class that is in no weighted image."""
        means = np.full((len(self._shares), self._classes), np.nan)
        if len(self._starts):
            weight = weights[self._image]
            totals = np.add.reduceat(self._shares * weight, self._starts, axis=1)
            with np.errstate(invalid="ignore"):
                means[:, self._present] = 100 * totals / np.add.reduceat(weight, self._starts)
        return means


def image_mean(image: np.ndarray, found: np.ndarray, among: np.ndarray | None = None) -> ImageMeans:
    """The means for one class: all triplets, or those that bool `among` [G] chooses."""
    if among is not None:
        image, found = image[among], found[:, among]
    return ImageMeans(image, np.zeros_like(image), 1, found)
