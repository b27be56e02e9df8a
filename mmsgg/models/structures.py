"""What passes between the adapter, the relation head and the decoder.

Shapes throughout the models use B images, N queries of width D, C entity classes, P predicates,
M true entities and R true relations.
"""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class TrainingStart:
    """How a run begins. `trained`: its weights come from `load_from`. `smoke`: it is a dry run."""

    trained: bool = False
    smoke: bool = False


@dataclass
class ImageFeatures:
    """The encoder's output on an h x w grid, flattened row by row.

    Attributes:
        tokens: [B, h * w, D].
        position: [B, h * w, D], the position code of each token.
        padding: [B, h * w], true outside the image; None if nothing is padded.
    """

    tokens: Tensor
    position: Tensor
    padding: Tensor | None
    grid: tuple[int, int]


@dataclass
class Queries:
    """The last decoder layer's entity queries, without any denoising queries.

    Attributes:
        features: [B, N, D].
        probabilities: [B, N, C], with no background column.
        boxes: [B, N, 4] centre x, centre y, width and height, as fractions of the image.
        sources: [B, N] the query that each stands for, where several stand for one.
        states: [L, B, N, D] the output of every decoder layer, from the DETR family.
        masks: [B, N, h, w] a mask model's logits over the padded image. They are the product of
            its `mask_factors`: embeddings [B, N, E] and features [B, E, h, w].
        given_boxes: [1, N, 4] in the original pixels, where one image's entities were given.
        names: [C, E] the text embedding of each class, from an open-vocabulary detector.
        raw: what the adapter that made these needs for its own losses.
    """

    features: Tensor
    probabilities: Tensor
    boxes: Tensor
    image: ImageFeatures | None = None
    sources: Tensor | None = None
    states: Tensor | None = None
    masks: Tensor | None = None
    mask_factors: tuple[Tensor, Tensor] | None = None
    given_boxes: Tensor | None = None
    names: Tensor | None = None
    raw: Any = field(default=None, repr=False)


@dataclass
class Candidates:
    """The K ordered pairs that a head proposes for one image.

    Attributes:
        pairs: [K, 2] subject and object, as query indices.
        logits: [K, P], each read through a sigmoid.
        weights: [K], the head's belief in the pair, which multiplies its predicates' scores.
        nodes: [K] the row of the head's attention maps that belongs to each pair, if it has any.
    """

    pairs: Tensor
    logits: Tensor
    weights: Tensor
    nodes: Tensor | None = None
