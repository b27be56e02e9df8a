"""From a backend's arrays to a graph in the original pixels, and on to a record.

Validation, `test`, `predict` and ONNX files all end here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mmsgg import masks
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.backends import Proposals, Sizes
from mmsgg.inference.boxes import box_overlaps, corners
from mmsgg.inference.panoptic import PanopticRule, mask_overlaps, upsampled, with_masks

Decoder = Callable[[Relations, Columns, np.ndarray, np.ndarray], Relations]


class Decoded(NamedTuple):
    """One image's entities, with `bboxes` and any `masks`; its ranked relations; any segments."""

    entities: Columns
    relations: Relations
    segments: Columns | None = None

    def keep(self, entities: np.ndarray) -> "Decoded":
        """The graph among some of the entities, given as a mask or as positions."""
        return Decoded(self.entities[entities], self.relations.among(entities), self.segments)


@dataclass(frozen=True)
class Postprocessor:
    """A model's `decoder`, its training triplets for each predicate, and its rule for segments."""

    decoder: Any
    counts: np.ndarray
    panoptic: PanopticRule

    def __call__(self, proposals: Proposals, decoder: Decoder | None = None) -> Decoded:
        """Decodes one image, with `decoder` in place of the model's own if it is given."""
        entities, sizes = proposals.entities, proposals.sizes
        entities = entities.having(queries=np.arange(len(entities)))
        if "bboxes" in entities:  # Given entities are distinct, however they overlap.
            overlaps = np.zeros((len(entities),) * 2, np.float32)
        elif "mask_logits" in entities:
            overlaps = mask_overlaps(entities.mask_logits, sizes)
        else:
            overlaps = box_overlaps(corners(entities.extents).clip(0, 1))
        decode = decoder or self.decoder
        graph = Decoded(entities, decode(proposals.candidates, entities, overlaps, self.counts))
        if "bboxes" in entities:
            return graph
        if "mask_logits" in entities:
            return self._with_masks(graph.keep(overlaps.diagonal() > 0), sizes)
        return graph._replace(entities=entities.having(bboxes=self._pixels(entities, sizes)))

    def _pixels(self, entities: Columns, sizes: Sizes) -> np.ndarray:
        resized, scale, original = (
            np.array(2 * each, np.float32)
            for each in (sizes.resized[::-1], sizes.scale, sizes.original[::-1])
        )
        boxes = corners(entities.extents) * resized / scale
        return boxes.clip(0, original) if self.decoder.clip_boxes else boxes

    def _with_masks(self, graph: Decoded, sizes: Sizes) -> Decoded:
        """Upsamples only the masks of entities that are confident or related."""
        confident = graph.entities.scores > self.panoptic.segment_score
        sure, survives = graph.entities[confident], confident.copy()
        segments = self.panoptic.segments(sure, upsampled(sure.mask_logits, sizes), sizes.original)
        survives[graph.relations.pairs] = True
        entities, relations, _ = graph.keep(survives)
        pixels = (logits > 0 for logits in upsampled(entities.mask_logits, sizes))
        return Decoded(with_masks(entities, pixels, sizes.original), relations, segments)


def to_record(
    graph: Decoded, vocabulary: Vocabulary, size: tuple[int, int], task: Any, **fields: Any
) -> SceneGraph:
    """The record of an image of this (height, width), with any further `fields`."""
    entities, relations, segments = graph
    columns = relations.pairs.tolist(), relations.labels.tolist(), _numbers(relations.scores)
    return SceneGraph(
        width=int(size[1]),
        height=int(size[0]),
        entities=_entities(entities, vocabulary),
        relations=[
            Relation(subject, object_, vocabulary.predicates[label], score)
            for (subject, object_), label, score in zip(*columns, strict=True)
        ],
        segments=None if segments is None else _entities(segments, vocabulary),
        task=task,
        **fields,
    )


def _entities(entities: Columns, vocabulary: Vocabulary) -> list[Entity]:
    rles = map(masks.encode, entities.masks) if "masks" in entities else [None] * len(entities)
    columns = entities.labels.tolist(), _numbers(entities.bboxes), _numbers(entities.scores), rles
    return [
        Entity(vocabulary.entities[label], tuple(box), score, mask)
        for label, box, score, mask in zip(*columns, strict=True)
    ]


def _numbers(values: np.ndarray) -> list:
    """The shortest decimals that tell float32 values apart: 0.1, not 0.10000000149011612."""
    return values.astype(str).astype(float).tolist()
