"""Where tensors become arrays: the best pairs are chosen on the device, and copied once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.backends import Proposals, Request, Sizes
from mmsgg.inference.postprocessing import Decoded, Postprocessor
from mmsgg.models.structures import Candidates, Queries
from mmsgg.models.transfers import to_host, upload, uploading_ahead

MAX_PAIRS = 128 * 128  # Far more than any list reaches, so only a large model is pruned at all.

#: One image's `entities`, `candidates` and `attention`, as in `Proposals`.
Tensors = dict[str, dict[str, Tensor]]


def image_tensors(
    queries: Queries, index: int, candidates: Candidates, post: Postprocessor, request: Request
) -> Tensors:
    """What leaves the device of image `index`, apart from any attention."""
    scores, labels = queries.probabilities[index].max(1)
    entities = {"labels": labels, "scores": scores}
    for name, batch in {
        "features": queries.features,
        "extents": queries.boxes,
        "mask_logits": queries.masks,
        "bboxes": queries.given_boxes,
    }.items():
        if batch is not None:
            entities[name] = batch[index]
    pairs = {name: value for name, value in vars(candidates).items() if value is not None}
    if len(candidates.pairs) > MAX_PAIRS:
        best = _pair_scores(candidates, labels, scores, post, request).topk(MAX_PAIRS).indices
        best = best.sort().values
        pairs = {name: value[best] for name, value in pairs.items()}
    return {"entities": entities, "candidates": pairs, "attention": {}}


def _pair_scores(
    candidates: Candidates, labels: Tensor, scores: Tensor, post: Postprocessor, request: Request
) -> Tensor:
    """The score [K] of each pair's best triplet, among those that the request allows."""
    pairs = candidates.pairs
    with uploading_ahead(scores):
        logits, weights = post.decoder.factors(
            pairs, candidates.logits, candidates.weights, scores, post.counts
        )
    if request.predicates is not None and not request.predicates.all():
        logits = logits[:, upload(request.predicates.nonzero()[0], labels)]
    if request.classes is not None and not request.classes.all():
        weights = weights * upload(request.classes, logits, torch.bool)[labels][pairs].all(1)
    return logits.amax(1).sigmoid() * weights * (pairs[:, 0] != pairs[:, 1])


def to_proposals(images: Sequence[Tensors], samples: Sequence[DetDataSample]) -> list[Proposals]:
    """A batch's tensors as arrays, in float32 or int64."""
    arrays = _on_host([t for image in images for part in image.values() for t in part.values()])
    proposals = []
    for image, sample in zip(images, samples, strict=True):
        entities, pairs, maps = ({name: next(arrays) for name in part} for part in image.values())
        proposals.append(Proposals(Columns(**entities), Relations(**pairs), _sizes(sample), maps))
    return proposals


def _on_host(tensors: list[Tensor]) -> Iterator[np.ndarray]:
    widened = [
        each.float() if each.is_floating_point() else each.to(torch.long, copy=True)
        for each in tensors
    ]
    return (each.numpy() for each in to_host(widened))


def _sizes(sample: Any) -> Sizes:
    resized = sample.img_shape[:2]
    original, scale = sample.get("ori_shape", resized)[:2], sample.get("scale_factor", (1, 1))
    return Sizes(*map(tuple, (original, resized, sample.batch_input_shape, scale)))


def set_predictions(sample: DetDataSample, graph: Decoded) -> None:
    """Gives the sample `pred_instances`, `pred_relations` and any `pred_segments`, on the CPU."""
    for name, part in zip(("instances", "relations", "segments"), graph, strict=True):
        if part is not None:
            fields = {key: torch.from_numpy(column) for key, column in vars(part).items()}
            fields.pop("mask_logits", None)
            setattr(sample, f"pred_{name}", InstanceData(**fields))
