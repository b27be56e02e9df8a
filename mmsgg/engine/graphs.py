"""A model's output sample as a record."""

from typing import Any

import torch

from mmsgg.graph import SceneGraph, Vocabulary
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.postprocessing import Decoded, to_record


def to_graph(sample: Any, vocabulary: Vocabulary) -> SceneGraph:
    """Converts a DetDataSample, or its `to_dict()`. The id is the sample's `img_id`."""

    def part(name: str, kind: type = Columns) -> Any:
        if (fields := sample.get(name)) is not None:
            return kind(**{key: torch.as_tensor(v).numpy(force=True) for key, v in fields.items()})

    graph = Decoded(
        part("pred_instances"), part("pred_relations", Relations), part("pred_segments")
    )
    truth, size, task = sample.get("gt_graph"), sample.get("ori_shape"), sample.get("task", "sgdet")
    names = {"image_id": sample.get("img_id"), "file_name": truth and truth.file_name}
    return to_record(graph, vocabulary, size, task, **names)
