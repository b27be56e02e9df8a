"""Which (box, label) pairs become an image's entities, before any relation is scored."""

import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.structures import Queries
from mmsgg.registry import TASK_UTILS

REACH = 8  # Hypotheses given to NMS for each one that is wanted.


@TASK_UTILS.register_module()
class TopLabels:
    """The best `count` (query, label) pairs after NMS within each class, as detectors report them.

    So a box that may be a shirt or a jacket stands as both, each with its own score and relations.
    """

    def __init__(self, count: int = 50, nms_iou: float = 0.5) -> None:
        if not 2 <= count <= 500:
            raise InputError(f"TopLabels: count must be from 2 to 500, not {count}")
        self.count, self.nms_iou = count, nms_iou

    def __call__(self, queries: Queries) -> Queries:
        """Queries that each have a probability for one class alone."""
        flat, classes = queries.probabilities.flatten(1), queries.probabilities.shape[2]
        scores, pool = flat.topk(min(REACH * self.count, flat.shape[1]))
        labels, boxes = pool % classes, _rows(queries.boxes, pool // classes)
        corners = bbox_cxcywh_to_xyxy(boxes).clamp(0, 1)
        overlaps = bbox_overlaps(corners, corners, eps=1e-12)
        twins = (overlaps > self.nms_iou) & (labels[:, :, None] == labels[:, None])
        # Any better twin suppresses, even a suppressed one. That needs no loop, and so exports.
        scores = scores * (twins.float().triu(1).amax(1) == 0)
        scores, best = scores.topk(min(self.count, pool.shape[1]))
        # In query order, so that a near tie does not reorder the entities.
        kept, order = pool.gather(1, best).sort()
        sources = kept // classes
        return Queries(
            features=_rows(queries.features, sources),
            probabilities=F.one_hot(kept % classes, classes) * scores.gather(1, order)[..., None],
            boxes=_rows(queries.boxes, sources),
            image=queries.image,
            sources=sources,
            names=queries.names,
        )


def real_pairs(queries: Queries, index: int, pairs: Tensor) -> Tensor:
    """`pairs` [K, 2] among hypotheses. One that joins two labels of one thing, or has an end that
    NMS suppressed, becomes a self-relation, which the decoder drops."""
    assert queries.sources is not None
    subjects, objects = queries.sources[index][pairs].unbind(1)
    scores = queries.probabilities[index].amax(1)[pairs]
    return pairs.where(((subjects != objects) & (scores.amin(1) > 0))[:, None], pairs[:, :1])


def _rows(values: Tensor, rows: Tensor) -> Tensor:
    """[B, K, X] the `rows` [B, K] of each image's `values` [B, N, X]."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[2]))
