"""A packed sample as a picture and a record again, to see what a model is given."""

import numpy as np

from mmsgg import masks
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary


def unpack(packed: dict, vocabulary: Vocabulary) -> tuple[np.ndarray, SceneGraph]:
    """The uint8 [H, W, 3] input and its labels, in the input's pixels."""
    sample = packed["data_samples"]
    things, edges = sample.gt_instances, sample.gt_relations
    entities = [
        Entity(vocabulary.entities[label], tuple(box))
        for label, box in zip(things.labels.tolist(), things.bboxes.tolist(), strict=True)
    ]
    for entity, pixels in zip(entities, things.get("masks", ()), strict=False):
        entity.mask = masks.encode(pixels)
    relations = [
        Relation(subject, target, vocabulary.predicates[label])
        for (subject, target), label in zip(
            edges.pairs.tolist(), edges.labels.tolist(), strict=True
        )
    ]
    picture = packed["inputs"].permute(1, 2, 0).numpy().clip(0, 255).astype(np.uint8)
    return picture, SceneGraph(image_id=sample.img_id, entities=entities, relations=relations)
