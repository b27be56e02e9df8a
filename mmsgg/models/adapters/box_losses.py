"""A DETR head's own costs and losses, for all layers at once and under any matching.

mmdet's heads match inside their loss, one layer and one image at a time, and neither take nor
return the result. This calls the same cost and loss modules; tests hold the two equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.finite import total_cost
from mmsgg.models.losses import shared_count
from mmsgg.models.transfers import upload, uploading_ahead


@dataclass
class BoxOutputs:
    """Class `logits` [L, B, N, C or C + 1] and normalised centre-size `boxes` [L, B, N, 4]."""

    logits: Tensor
    boxes: Tensor

    def __getitem__(self, index: slice | tuple) -> "BoxOutputs":
        return BoxOutputs(self.logits[index], self.boxes[index])


def box_scale(shape: Sequence[int], like: Tensor) -> Tensor:
    """The factors [4] that turn a normalised box into pixels of a (height, width) image."""
    return upload([shape[1], shape[0], shape[1], shape[0]], like)


@torch.no_grad()
def box_cost(terms: Sequence, outputs: BoxOutputs, index: int, sample: DetDataSample) -> Tensor:
    """The sum [L, M, N] of mmdet's match costs `terms` for image `index`."""
    logits, boxes = outputs.logits[:, index], outputs.boxes[:, index]
    predicted = InstanceData(
        scores=logits.flatten(0, 1),
        bboxes=bbox_cxcywh_to_xyxy(boxes.flatten(0, 1)) * box_scale(sample.img_shape, boxes),
    )
    meta = {"img_shape": sample.img_shape}
    costs: dict[str, Tensor] = {}
    with uploading_ahead(boxes):
        for term in terms:
            name = type(term).__name__
            costs[name] = term(predicted, sample.gt_instances, meta) + costs.get(name, 0)
    return total_cost(costs, sample).unflatten(0, logits.shape[:2]).mT


def box_losses(
    head: Any,
    outputs: BoxOutputs,
    matches: list[Tensor],
    samples: SampleList,
    counted: Tensor | None = None,
) -> dict[str, Tensor]:
    """The class, L1 and GIoU losses, each summed over the L layers.

    Args:
        matches: each image's [L, G, M]: the query of each entity in each of G groups, or
            UNMATCHED. Other queries are background.
        counted: [B, N] the queries that have a class loss; by default, all.
    """
    logits, match = outputs.logits, torch.cat(matches, dim=-1)
    images, labels, targets, scales = _entities(samples, outputs.boxes)
    where = torch.arange(len(match), device=match.device)[:, None, None], images, match
    classes = matched_classes(logits, where, labels, head.num_classes)
    weights = logits.new_ones(logits.shape[1:3]) if counted is None else counted.float()

    matched = (match != UNMATCHED).flatten()
    positives = matched.sum() / len(match)
    class_count = positives + (weights.sum() - positives) * head.bg_cls_weight
    losses = {"loss_cls": _class_loss(head, logits, classes, weights, class_count)}
    boxes, count = outputs.boxes[where], shared_count(positives, weights)
    compared = {
        "loss_bbox": (boxes, bbox_xyxy_to_cxcywh(targets / scales)),
        "loss_iou": (bbox_cxcywh_to_xyxy(boxes) * scales, targets),
    }
    for name, (predicted, true) in compared.items():
        pair = predicted.flatten(0, 2), true.expand_as(predicted).flatten(0, 2)
        # Masked here, since mmdet's losses read any weights that they are given on the host.
        with uploading_ahead(logits):
            each = getattr(head, name)(*pair, reduction_override="none")
        losses[name] = ((each.sum(1) if each.dim() > 1 else each) * matched).sum() / count
    return losses


def matched_classes(logits: Tensor, where: tuple, labels: Tensor, background: int) -> Tensor:
    """The class [L, B, N] that each query of `logits` [L, B, N, C] should predict.

    `where` indexes the layer, image and query of each of `labels`. Other queries are background.
    """
    layers, images, queries = logits.shape[:3]
    # UNMATCHED is -1, so such labels land in a spare last column.
    classes = labels.new_full((layers, images, queries + 1), background)
    return classes.index_put_(where, labels)[..., :-1]


def _entities(samples: SampleList, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For the batch's E true entities: their images [E], labels [E], pixel corners [E, 4], and
    the `box_scale` of their images [E, 4]."""
    labels = torch.cat([sample.gt_instances.labels for sample in samples])
    boxes = torch.cat([sample.gt_instances.bboxes for sample in samples])
    images = np.repeat(np.arange(len(samples)), [len(sample.gt_instances) for sample in samples])
    scales = np.array([[*sample.img_shape[1::-1]] * 2 for sample in samples])[images]
    return upload(images, labels), labels, boxes, upload(scales, like)


def _class_loss(
    head: Any, logits: Tensor, classes: Tensor, weights: Tensor, count: Tensor
) -> Tensor:
    weights, classes = weights.expand_as(classes).flatten(), classes.flatten()
    if head.loss_cls.use_sigmoid:
        # Given class indices on CUDA, mmdet's focal loss would call a compiled op.
        classes, weights = F.one_hot(classes, head.num_classes + 1)[:, :-1], weights[:, None]
    divisor = shared_count(count, logits)
    with uploading_ahead(logits):
        return head.loss_cls(logits.flatten(0, 2), classes, weights, avg_factor=divisor)
