"""What is kept of each image once it is matched, and means over a whole data set.

Recall is a share within each image, then a mean over images. Images carry weights, all 1 for the
scores themselves, so that a bootstrap resample is only another vector of weights.
"""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from mmsgg.evaluation.protocols import KS


class ImageMatch(Struct, gc=False):
    """All that the scores need from one image under one protocol.

    `columns` has one value per true triplet under each name: "code" for its labels, "R" for
    the rank of its first hit, and so on. `parts` has arrays of other lengths, as for AP.
    """

    key: str
    task: str
    columns: dict[str, np.ndarray]
    parts: dict[str, np.ndarray]


class Matches:
    """The matches of N images with G true triplets in all. Images are sorted by key, so that
    no score depends on the order in which they came."""

    def __init__(self, images: Iterable[ImageMatch], shape: tuple[int, int, int]) -> None:
        self.images = sorted(images, key=lambda image: image.key)
        self.columns = {
            name: np.concatenate([image.columns[name] for image in self.images])
            for name in self.images[0].columns
        }
        self.sizes = np.array([len(image.columns["code"]) for image in self.images])  # [N]
        self.image = np.repeat(np.arange(len(self.images)), self.sizes)  # [G]
        self.subject, self.predicate, self.object = np.unravel_index(self.columns["code"], shape)
        self.ones = np.ones(len(self.images))

    def recalled(self, column: str) -> np.ndarray:
        """Bool [len(KS), G]: whether each true triplet is hit within each K."""
        return self.columns[column] < np.array(KS)[:, None]

    def parts(self, name: str) -> list[np.ndarray]:
        return [image.parts[name] for image in self.images]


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
        """The means [C, classes] in percent; NaN for a class that is in no weighted image."""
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
