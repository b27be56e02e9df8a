"""From mask logits to masks in the original pixels, and to disjoint segments."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mmsgg.graph import Vocabulary
from mmsgg.graph.arrays import Columns
from mmsgg.inference.backends import Sizes
from mmsgg.inference.decoder import sigmoid


@dataclass(frozen=True)
class PanopticRule:
    """The rule of mmdet's MaskFormerFusionHead.

    Args:
        segment_score: entities above this score compete for the pixels.
        min_visible: the share of its own area that an entity must win to stay in the map.
        stuff: the labels whose entities merge into one segment.
    """

    segment_score: float = 0.8
    min_visible: float = 0.8
    stuff: Collection[int] = ()

    def naming(self, vocabulary: Vocabulary) -> "PanopticRule":
        """This rule with the vocabulary's stuff."""
        return replace(self, stuff={vocabulary.entities.index(name) for name in vocabulary.stuff})

    def segments(
        self, entities: Columns, logits: Iterable[np.ndarray], shape: tuple[int, int]
    ) -> Columns:
        """Gives each pixel to the entity with the largest score times mask probability.

        Args:
            entities: their `labels` and `scores`.
            logits: each entity's mask, of the (height, width) `shape`. One is held at a time.

        Returns:
            `labels`, `scores`, `bboxes` and disjoint boolean `masks`.
        """
        best = np.full(shape, -1, np.float32, order="F")
        owner, covered = np.zeros_like(best, np.int16), []
        for row, (score, mask) in enumerate(zip(entities.scores, logits, strict=True)):
            covered.append(mask >= 0)
            claim = sigmoid(mask) * score
            np.copyto(owner, row, where=claim > best)
            np.maximum(best, claim, out=best)
        segments: dict[int, np.ndarray] = {}  # By the row of the best entity in each.
        leaders: dict[int, int] = {}
        for row in np.argsort(-entities.scores, kind="stable").tolist():
            won, label = owner == row, int(entities.labels[row])
            mask, area = won & covered[row], np.count_nonzero(covered[row])
            if mask.any() and np.count_nonzero(won) / area >= self.min_visible:
                leader = leaders.setdefault(label, row) if label in self.stuff else row
                segments[leader] = mask | segments[leader] if leader in segments else mask
        kept = Columns(labels=entities.labels, scores=entities.scores)[list(segments)]
        return with_masks(kept, segments.values(), shape)


def with_masks(entities: Columns, masks: Iterable[np.ndarray], shape: tuple[int, int]) -> Columns:
    """The entities with their boolean `masks`, and the `bboxes` around them; zeros if empty."""
    # Column by column, as a run-length encoding reads them.
    stack = np.empty((len(entities), *shape[::-1]), bool).transpose(0, 2, 1)
    boxes = np.zeros((len(entities), 4), np.float32)
    for row, mask in enumerate(masks):
        stack[row] = mask
        if len(columns := np.flatnonzero(mask.any(0))):
            rows = np.flatnonzero(mask[:, columns[0] : columns[-1] + 1].any(1))
            boxes[row] = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
    return entities.having(masks=stack, bboxes=boxes)


def mask_overlaps(logits: np.ndarray, sizes: Sizes) -> np.ndarray:
    """[N, N] the IoU between the masks of `logits` [N, h, w], outside the padding."""
    height, width = unpadded_grid(logits.shape[1:], sizes.resized, sizes.padded)
    masks = (logits[:, :height, :width] > 0).reshape(len(logits), -1).astype(np.float32)
    shared = masks @ masks.T
    areas = shared.diagonal()
    return shared / (areas[:, None] + areas - shared).clip(min=1)


def unpadded_grid(grid: Iterable[int], resized: Iterable[int], padded: Iterable[int]) -> list[int]:
    """The rows and columns of a feature map that lie on the image."""
    sides = zip(grid, resized, padded, strict=True)
    return [math.ceil(cells * side / whole) for cells, side, whole in sides]


def upsampled(logits: np.ndarray, sizes: Sizes) -> Iterator[np.ndarray]:
    """Each of `logits` [E, h, w] in the original pixels, by mmdet's two bilinear steps."""
    import cv2

    height, width = sizes.resized
    for small in logits:
        # Transposed while it is small. OpenCV's (width, height) is then our (height, width).
        padded = cv2.resize(np.ascontiguousarray(small.T), sizes.padded)
        yield cv2.resize(padded[:width, :height], sizes.original).T
