"""What is kept of each image once it is matched, and the same for a whole data set."""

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
