"""PredCls and SGCls for a model that cannot take boxes as input.

Queries are matched to the given boxes, and the head reads those queries with the true boxes (and,
for PredCls, labels) in place of the predicted ones.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from torch import Tensor

from mmsgg.models.adapters import Adapter
from mmsgg.models.adapters.boxes import true_corners
from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.structures import Queries


@dataclass(kw_only=True)
class GivenQueries(Queries):
    """A batch of one image, with its entities' `original_boxes` [M, 4] in pixels."""

    original_boxes: Tensor


def given_queries(
    adapter: Adapter, queries: Queries, index: int, sample: DetDataSample, with_labels: bool
) -> GivenQueries:
    """The given entities of image `index`. Any beyond the number of queries are left out."""
    match = solve(adapter.given_cost(queries, index, sample, with_labels))
    found = match != UNMATCHED
    picked, given = match[found], sample.gt_instances[found]
    probabilities = queries.probabilities[index, picked]
    if with_labels:
        probabilities = F.one_hot(given.labels, probabilities.shape[1]).float()
    return GivenQueries(
        features=queries.features[index, picked][None],
        probabilities=probabilities[None],
        boxes=bbox_xyxy_to_cxcywh(true_corners(sample)[found])[None],
        original_boxes=given.bboxes / given.bboxes.new_tensor(sample.scale_factor).repeat(2),
    )
