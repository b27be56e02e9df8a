"""The bugs of the authors' code, for the `sgtr_*_official` configs alone.

Their released weights were trained and scored with these, so equal results need them.
"""

from dataclasses import replace

import torch
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.models.adapters.box_losses import BoxOutputs, box_scale
from mmsgg.models.adapters.detr import DETRAdapter
from mmsgg.models.assigners import UNMATCHED, solve
from mmsgg.models.sgtr.assigner import Proposals, TripletAssigner, match_each_image
from mmsgg.models.sgtr.head import SGTRHead, SGTROutput
from mmsgg.models.sgtr.structures import TrueTriplets, giou
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS, TASK_UTILS

# Their conversion to corners adds this share of the image to x2 and y2.
MARGIN = 0.001


def grown(boxes: Tensor) -> Tensor:
    """Centre-size boxes [..., 4] with that margin. It cancels in an L1 distance between two."""
    return torch.cat([boxes[..., :2] + MARGIN / 2, boxes[..., 2:] + MARGIN], -1)


@MODELS.register_module()
class OfficialSGTRHead(SGTRHead):
    """Links, matches, trains and predicts on grown boxes."""

    def forward(self, queries: Queries, samples: SampleList, attention: bool = False) -> SGTROutput:
        output = super().forward(queries, samples, attention)
        output.nodes.boxes = grown(output.nodes.boxes)
        output.entities.boxes = grown(output.entities.boxes)
        return output

    def true_triplets(self, samples: SampleList, matches: list[Tensor]) -> TrueTriplets:
        truth = super().true_triplets(samples, matches)
        return replace(truth, boxes=grown(truth.boxes))

    def pair_overlaps(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Their code takes the corners for a centre and a size."""
        return giou(bbox_cxcywh_to_xyxy(subjects), bbox_cxcywh_to_xyxy(objects), aligned=True)


@MODELS.register_module()
class OfficialDETRAdapter(DETRAdapter):
    """Matches and trains on grown boxes. The loss weights reach only the last layer."""

    def __init__(self, detector: ConfigDict, num_classes: int) -> None:
        self.last_weights = {}
        for name in "loss_cls", "loss_bbox", "loss_iou":
            loss = detector.bbox_head[name]
            self.last_weights[name], loss.loss_weight = loss.loss_weight, 1.0
        super().__init__(detector, num_classes)

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        queries = super().queries(inputs, samples)
        outputs = queries.raw.matching
        queries.raw.matching = BoxOutputs(outputs.logits, grown(outputs.boxes))
        return queries

    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        return super().costs(queries, [_with_grown_boxes(sample) for sample in samples])

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        losses = super().loss(queries, costs, matches, [*map(_with_grown_boxes, samples)])
        return {name: self.last_weights.get(name, 1) * loss for name, loss in losses.items()}


def _with_grown_boxes(sample: DetDataSample) -> DetDataSample:
    corners = sample.gt_instances.bboxes.clone()
    corners[:, 2:] += MARGIN * box_scale(sample.img_shape, corners)[2:]
    entities = InstanceData(bboxes=corners, labels=sample.gt_instances.labels)
    meta = {"img_id": sample.get("img_id"), "img_shape": sample.img_shape}
    return DetDataSample(metainfo=meta, gt_instances=entities)


@TASK_UTILS.register_module()
class OfficialTripletAssigner(TripletAssigner):
    """Matches the true triplets to assembled triplets, and not to nodes.

    Where several land on one node, all but one go unmatched, though the losses still count them.
    Self-relations are matched like any others.

    Args:
        max_triplets: only this many of an image's assembled triplets, the cheapest, take part.
    """

    def __init__(self, match_costs: list[dict], top_k: int = 25, max_triplets: int = 4096) -> None:
        super().__init__(match_costs, top_k)
        self.max_triplets = max_triplets

    @torch.no_grad()
    def assign(self, proposals: Proposals, truth: TrueTriplets, samples: SampleList) -> Tensor:
        cost = self.cost(proposals, truth).cpu()
        self.check_finite(cost, proposals, truth, samples)
        return match_each_image(self._match, cost, samples)

    def count(self, match: Tensor) -> float:
        return match.shape[1]

    def _match(self, cost: Tensor) -> Tensor:
        """Each true triplet's node [T], from one image's cost [T, Q, K]."""
        match = torch.full((len(cost),), UNMATCHED)
        if not len(cost):
            return match
        flat = cost.flatten(1)
        cheapest = flat.amin(0).topk(min(self.max_triplets, flat.shape[1]), largest=False).indices
        winners: dict[int, int] = {}
        columns = solve(flat[:, cheapest]).tolist()
        for column, row in sorted((column, row) for row, column in enumerate(columns)):
            if column != UNMATCHED:
                node = int(cheapest[column]) // cost.shape[2]
                # Their code looks the node's number up among the assembled triplets.
                if node not in winners or flat[row, node] < flat[winners[node], node]:
                    winners[node] = row
        match[list(winners.values())] = torch.tensor(list(winners))
        return match
