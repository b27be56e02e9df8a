"""What all adapters of box detectors share."""

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.models.adapters.base import Adapter
from mmsgg.models.adapters.box_losses import box_scale
from mmsgg.models.structures import Queries


class BoxAdapter(Adapter):
    """An entity's place is its query's box and nothing else."""

    def overlaps(self, queries: Queries, index: int) -> Tensor:
        return box_overlaps(queries.boxes[index])

    def locate(
        self,
        queries: Queries,
        index: int,
        entities: InstanceData,
        relations: InstanceData,
        sample: DetDataSample,
    ) -> None:
        corners = _corners(queries.boxes[index])
        resized = corners * box_scale(sample.img_shape, corners)
        original = resized / corners.new_tensor(sample.get("scale_factor", (1, 1))).repeat(2)
        limit = box_scale(sample.get("ori_shape", sample.img_shape), corners)
        entities.bboxes = torch.minimum(original, limit)
        sample.pred_instances, sample.pred_relations = entities, relations


def box_overlaps(boxes: Tensor) -> Tensor:
    """[..., N, N] the IoU between centre-size `boxes` [..., N, 4], within the picture."""
    corners = _corners(boxes)
    return bbox_overlaps(corners, corners, eps=1e-12)


def true_corners(sample: DetDataSample) -> Tensor:
    """[M, 4] the corners of the sample's entities, as fractions of the picture."""
    corners = sample.gt_instances.bboxes
    return corners / box_scale(sample.img_shape, corners)


def _corners(boxes: Tensor) -> Tensor:
    return bbox_cxcywh_to_xyxy(boxes).clamp(0, 1)
