"""What an index needs from a model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mmsgg.graph import Entity
from mmsgg.inference.search.query import QueryReader, Triplet
from mmsgg.inference.search.store import Entry, Sketches

#: Corners are stored as uint16, in this many steps across the image.
STEPS = 65535
#: An image shows up to this many places for a triplet, down to a share of its best score.
MOST_PLACES, SHARE_OF_BEST = 3, 0.5


class Place(NamedTuple):
    """Where an image shows a triplet. That of a name alone has only a subject."""

    score: float
    subject: Entity
    predicate: str = ""
    object: Entity | None = None


class Matcher(Protocol):
    """Attributes:
    shortlist: how many images a query can afford to `match`.
    """

    read: QueryReader
    shortlist: int

    def entries(self, images: Sequence[np.ndarray]) -> Iterator[Entry]:
        """What to keep of each image, which is upright uint8 RGB [H, W, 3]."""

    def estimate(self, triplet: Triplet, sketches: Sketches) -> np.ndarray | float:
        """A rough score [N] for every image, which is 0 only where `match` would find nothing."""

    def match(self, triplets: Sequence[Triplet], entry: Entry) -> list[list[Place]]:
        """For each triplet, its best places in one image, by falling score."""


def best_rows(scores: np.ndarray) -> np.ndarray:
    """The positions of the scores that are worth showing, best first."""
    rows = np.argsort(-scores, kind="stable")[:MOST_PLACES]
    return rows[(scores[rows] > 0) & (scores[rows] >= SHARE_OF_BEST * scores.max(initial=0))]


def to_entity(label: str, steps: np.ndarray, score: float, entry: Entry) -> Entity:
    """An entity in pixels, from stored corners [4]."""
    x1, y1, x2, y2 = (steps / STEPS * (entry[:2] * 2)).round(1).tolist()
    return Entity(label, (x1, y1, x2, y2), rounded(score))


def rounded(score: float) -> float:
    return float(f"{score:.5g}")
