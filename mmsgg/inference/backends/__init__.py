"""The boundary after the network. A backend turns prepared images into plain arrays.

Shapes use N entities with D features, K candidate pairs and P predicates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.modelfile.header import Header


class Sizes(NamedTuple):
    """An image's (height, width) as it was given, after resizing, and after padding.

    `scale` is the (x, y) factor from the first to the second.
    """

    original: tuple[int, int]
    resized: tuple[int, int]
    padded: tuple[int, int]
    scale: tuple[float, float]


@dataclass
class Prepared:
    """One image as a network takes it.

    Attributes:
        pixels: uint8 RGB [3, H, W].
        boxes: any given boxes [M, 4] in the original pixels; `labels` [M] has their classes, if
            those are given too.
    """

    pixels: np.ndarray
    sizes: Sizes
    boxes: np.ndarray | None = None
    labels: np.ndarray | None = None

    @property
    def task(self) -> str:
        return "sgdet" if self.boxes is None else "sgcls" if self.labels is None else "predcls"


@dataclass(frozen=True)
class Capabilities:
    """What a model can do besides finding entities and relations.

    `given_boxes` is the most boxes that it takes for one image, and 0 if it takes none. A model
    with an `open_vocabulary` reads other predicates through its `learnt_predicates`, a text with
    commas. `calibrated` scores mean the same in every image, as the built-in model's do.
    """

    given_boxes: int = 0
    open_vocabulary: bool = False
    masks: bool = False
    attention: bool = False
    learnt_predicates: str = ""
    calibrated: bool = False


@dataclass(frozen=True)
class Request:
    """The arguments of one call.

    Attributes:
        vocabulary: the names to score in place of an open-vocabulary model's own.
        classes, predicates: booleans [C] and [P]. A backend that prunes pairs ranks only these.
    """

    attention: bool = False
    vocabulary: Vocabulary | None = None
    classes: np.ndarray | None = None
    predicates: np.ndarray | None = None


@dataclass
class Proposals:
    """What the network made of one image.

    Attributes:
        entities: `labels` [N], `scores` [N], `features` [N, D], and centre-size `extents` [N, 4]
            as fractions of the image. Given entities have `bboxes` [N, 4] in the original pixels.
            A mask model adds `mask_logits` [N, h, w], which cover the padded image.
        candidates: `pairs` [K, 2], `logits` [K, P] and `weights` [K], as in `Candidates`.
        attention: each part's maps [Q, h, w], to which the candidates' `nodes` [K] point.
    """

    entities: Columns
    candidates: Relations
    sizes: Sizes
    attention: dict[str, np.ndarray] = field(default_factory=dict)


class Backend(Protocol):
    """A loaded network. No call changes it, so threads may share one.

    Attributes:
        postprocessor: the `Postprocessor` for its arrays.
        batch_pixels: the input pixels at which a batch gains nothing from growing.
    """

    header: Header
    capabilities: Capabilities
    postprocessor: Any
    batch_pixels: int

    def __call__(self, images: Sequence[Prepared], request: Request) -> Iterator[Proposals]:
        """Each image's arrays, in order."""
