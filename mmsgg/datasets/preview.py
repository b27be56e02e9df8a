"""What a config's filters and transforms make of a data set, for `mmsgg data`."""

from collections.abc import Iterable, Iterator

import numpy as np

from mmsgg import masks
from mmsgg.config.loading import load_config
from mmsgg.config.wrappers import unwrapped
from mmsgg.datasets import build_pipeline
from mmsgg.datasets.samplers import seeded
from mmsgg.errors import InputError
from mmsgg.formats import Filters
from mmsgg.graph import Annotations, Entity, Relation, SceneGraph, Vocabulary


class Preview:
    """The dataset that a config has for one split."""

    def __init__(self, config: str, split: str) -> None:
        cfg = load_config(config)
        stages = ["train"] if split == "all" else [split, "test"]
        loader = next(filter(None, (cfg.get(f"{stage}_dataloader") for stage in stages)), None)
        if not loader:
            raise InputError(f"{config}: it has no {stages[0]}_dataloader")
        self.config, self.split = config, split
        self.dataset = unwrapped(loader.dataset)[0].to_dict()
        self.filters = Filters.of(self.dataset.get("filters"))

    def samples(
        self, annotations: Annotations, indices: Iterable[int], seed: int
    ) -> Iterator[tuple[np.ndarray, SceneGraph]]:
        """Each image's pixels and labels, as the model would get them."""
        pipeline, vocabulary = build_pipeline(self.dataset["pipeline"]), annotations.vocabulary
        for i in indices:
            graph, path = annotations[i], str(annotations.picture_path(i))
            with seeded((abs(seed), i)):
                start = {"graph": graph, "vocabulary": vocabulary, "img_id": graph.key}
                packed = pipeline(start | {"img_path": path, "published": annotations.published})
            if "gt_relations" not in packed["data_samples"]:
                raise InputError(f"{self.config}: the {self.split} pipeline has no LoadSceneGraph")
            yield unpack(packed, vocabulary)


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
