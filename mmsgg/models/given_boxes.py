"""PredCls and SGCls for a model that cannot take boxes as input.

Queries are matched to the given boxes, relations are read between those queries, and the true
boxes (and, for PredCls, labels) stand in for the predicted ones.
"""

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmsgg.models.adapters import Adapter
from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.structures import Candidates, Queries


def restrict_to_given_boxes(
    adapter: Adapter,
    queries: Queries,
    index: int,
    candidates: Candidates,
    sample: DetDataSample,
    with_labels: bool,
) -> tuple[InstanceData, Candidates]:
    """The given entities of image `index`, and the candidates between them, re-indexed.

    Entities beyond the number of queries find no query, and are left out.
    """
    match = solve(adapter.given_cost(queries, index, sample, with_labels))
    found = match != UNMATCHED
    picked, given = match[found], sample.gt_instances[found]
    scores, labels = queries.probabilities[index, picked].max(1)
    if with_labels:
        scores, labels = torch.ones_like(scores), given.labels
    boxes = given.bboxes / given.bboxes.new_tensor(sample.scale_factor).repeat(2)
    entities = InstanceData(bboxes=boxes, labels=labels, scores=scores, queries=picked)

    position = picked.new_full((queries.features.shape[1],), UNMATCHED)
    position[picked] = torch.arange(len(picked), device=picked.device)
    pairs = position[candidates.pairs]
    among = (pairs != UNMATCHED).all(1)
    return entities, Candidates(pairs[among], candidates.logits[among], candidates.weights[among])
