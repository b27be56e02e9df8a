"""A DETR head's own costs and losses, for all layers at once and under any matching.

mmdet's heads match inside their loss, one layer and one image at a time, and neither take nor
return the result. This calls the same cost and loss modules; tests hold the two equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.finite import total_cost
from mmsgg.models.losses import shared_count


@dataclass
class BoxOutputs:
    """Class `logits` [L, B, N, C or C + 1] and normalised centre-size `boxes` [L, B, N, 4]."""

    logits: Tensor
    boxes: Tensor

    def __getitem__(self, index: slice | tuple) -> "BoxOutputs":
        return BoxOutputs(self.logits[index], self.boxes[index])


def box_scale(shape: Sequence[int], like: Tensor) -> Tensor:
    """[4] what turns a normalised box into pixels of a (height, width) picture."""
    return like.new_tensor([shape[1], shape[0], shape[1], shape[0]])


@torch.no_grad()
def box_cost(terms: Sequence, outputs: BoxOutputs, index: int, sample: DetDataSample) -> Tensor:
    """[L, M, N] the sum of mmdet's match costs `terms` for image `index`."""
    logits, boxes = outputs.logits[:, index], outputs.boxes[:, index]
    predicted = InstanceData(
        scores=logits.flatten(0, 1),
        bboxes=bbox_cxcywh_to_xyxy(boxes.flatten(0, 1)) * box_scale(sample.img_shape, boxes),
    )
    meta = {"img_shape": sample.img_shape}
    costs: dict[str, Tensor] = {}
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
    layers, images, queries = outputs.logits.shape[:3]
    where, labels, targets, scales = _targets(matches, samples, outputs.boxes)
    classes = labels.new_full((layers, images, queries), head.num_classes).index_put_(where, labels)
    weights = outputs.boxes.new_ones(images, queries) if counted is None else counted.float()

    positives = len(labels) / layers
    class_count = positives + (weights.sum() - positives) * head.bg_cls_weight
    boxes, count = outputs.boxes[where], shared_count(positives, weights)
    corners = bbox_cxcywh_to_xyxy(boxes) * scales
    centres = bbox_xyxy_to_cxcywh(targets / scales)
    return {
        "loss_cls": _class_loss(head, outputs.logits, classes, weights, class_count),
        "loss_bbox": head.loss_bbox(boxes, centres, avg_factor=count),
        "loss_iou": head.loss_iou(corners, targets, avg_factor=count),
    }


def _targets(
    matches: list[Tensor], samples: SampleList, like: Tensor
) -> tuple[tuple[Tensor, ...], Tensor, Tensor, Tensor]:
    """For the T matched queries: their (layer, image, query), and their entities' labels [T],
    pixel corners [T, 4] and picture sizes [T, 4]."""
    sizes = torch.tensor([match.shape[-1] for match in matches], device=like.device)
    image_of = torch.repeat_interleave(sizes)
    match = torch.cat(matches, dim=-1)
    layer, group, entity = (match != UNMATCHED).nonzero(as_tuple=True)
    labels = torch.cat([sample.gt_instances.labels for sample in samples])
    boxes = torch.cat([sample.gt_instances.bboxes for sample in samples])
    scales = torch.stack([box_scale(sample.img_shape, like) for sample in samples])
    image = image_of[entity]
    return (layer, image, match[layer, group, entity]), labels[entity], boxes[entity], scales[image]


def _class_loss(
    head: Any, logits: Tensor, classes: Tensor, weights: Tensor, count: Tensor
) -> Tensor:
    weights, classes = weights.expand_as(classes).flatten(), classes.flatten()
    if head.loss_cls.use_sigmoid:
        # Given class indices on CUDA, mmdet's focal loss would call a compiled op.
        classes, weights = F.one_hot(classes, head.num_classes + 1)[:, :-1], weights[:, None]
    divisor = shared_count(count, logits)
    return head.loss_cls(logits.flatten(0, 2), classes, weights, avg_factor=divisor)
