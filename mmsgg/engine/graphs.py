"""A model's output sample as a record."""

from typing import Any

import torch

from mmsgg import masks
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary


def to_graph(sample: Any, vocabulary: Vocabulary) -> SceneGraph:
    """Converts a DetDataSample, or its `to_dict()`. The id is the sample's `img_id`."""
    height, width = map(int, sample.get("ori_shape")[:2])
    relations, segments = sample.get("pred_relations"), sample.get("pred_segments")
    truth = sample.get("gt_graph")
    triplets = zip(
        relations["pairs"].tolist(),
        relations["labels"].tolist(),
        _numbers(relations["scores"]),
        strict=True,
    )
    return SceneGraph(
        image_id=sample.get("img_id"),
        file_name=None if truth is None else truth.file_name,
        width=width,
        height=height,
        entities=_entities(sample.get("pred_instances"), vocabulary),
        relations=[Relation(s, o, vocabulary.predicates[p], x) for (s, o), p, x in triplets],
        segments=None if segments is None else _entities(segments, vocabulary),
    )


def _entities(instances: Any, vocabulary: Vocabulary) -> list[Entity]:
    columns = (
        instances["labels"].tolist(),
        *map(_numbers, (instances["bboxes"], instances["scores"])),
    )
    entities = [
        Entity(vocabulary.entities[label], tuple(box), score)
        for label, box, score in zip(*columns, strict=True)
    ]
    if (pixels := instances.get("masks")) is not None:
        for entity, mask in zip(entities, torch.as_tensor(pixels), strict=True):
            # RLE runs down columns, and torch transposes faster than NumPy, on any device.
            entity.mask = masks.encode(mask.T.contiguous().cpu().numpy().T)
    return entities


def _numbers(values: torch.Tensor) -> list:
    """The shortest decimals that tell float32 values apart: 0.1, not 0.10000000149011612."""
    return values.detach().float().cpu().numpy().astype(str).astype(float).tolist()
