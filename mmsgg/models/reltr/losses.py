"""RelTR's set prediction loss: each true triplet is matched to one query, in every layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmsgg.models.adapters.base import true_corners
from mmsgg.models.adapters.box_losses import BoxOutputs, box_cost
from mmsgg.models.assigners import solve_all
from mmsgg.models.losses import shared_count
from mmsgg.models.transfers import uploading_ahead
from mmsgg.registry import MODELS, TASK_UTILS


@dataclass
class Triplets:
    """What the T queries predict in each of L layers.

    Attributes:
        ends: [L, B, 2T, ...] the subjects and then the objects. The last class is "no object".
        predicates: [L, B, T, P + 1] logits. The last is "no relation".
        features: [B, 2T, D] the last layer's states.
        maps: [B, T, 2, h, w] where the last layer's subjects and objects look.
        num_entities: the number of the detector's queries.
    """

    ends: BoxOutputs
    predicates: Tensor
    features: Tensor
    maps: Tensor
    num_entities: int


@dataclass
class Counts:
    """The totals that a batch's losses are divided by.

    The two weights count a matched query as 1, and any other as the background's weight.
    """

    entities: int
    relations: int
    entity_weight: float
    triplet_weight: float

    @classmethod
    def of(cls, samples: SampleList, sizes: tuple[int, int], background: float) -> "Counts":
        """For a model with `sizes`, its numbers of entity queries and of triplet queries."""
        entities = sum(min(len(sample.gt_instances), sizes[0]) for sample in samples)
        relations = sum(min(len(sample.gt_relations), sizes[1]) for sample in samples)
        weights = (
            matched + background * (len(samples) * size - matched)
            for matched, size in zip((entities, relations), sizes, strict=True)
        )
        return cls(entities, relations, *weights)

    @property
    def class_divisor(self) -> float:
        """Entities, subjects and objects share one class loss."""
        return self.entity_weight + 2 * self.triplet_weight

    @property
    def box_divisor(self) -> float:
        """They share the box losses too, in which a triplet counts once."""
        return self.entities + self.relations


@MODELS.register_module()
class TripletSetLoss(nn.Module):
    """The class and box losses of subjects and objects, and the predicate loss, over all layers.

    Args:
        end_costs: mmdet's match costs, which apply to the subject and to the object.
        predicate_cost: mmdet's match cost for a class, which applies to the predicate.
        iou_threshold: an unmatched query's subject or object is not taught "no object" if it has a
            true entity's class and overlaps it by this much.
        background_weight: of "no object" and "no relation" in the cross entropies.
    """

    def __init__(
        self,
        end_costs: Sequence[dict],
        predicate_cost: dict,
        iou_threshold: float = 0.7,
        background_weight: float = 0.1,
        class_weight: float = 0.5,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        predicate_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.end_costs = [TASK_UTILS.build(cost) for cost in end_costs]
        self.predicate_cost = TASK_UTILS.build(predicate_cost)
        self.iou_threshold, self.background_weight = iou_threshold, background_weight
        self.class_weight, self.predicate_weight = class_weight, predicate_weight
        self.l1_weight, self.giou_weight = l1_weight, giou_weight

    def forward(self, output: Triplets, samples: SampleList) -> dict[str, Tensor]:
        ends, predicates = output.ends, output.predicates
        matches = solve_all([self._cost(output, *each) for each in enumerate(samples)])
        targets = [
            self._targets(output, index, sample, match)
            for index, (sample, match) in enumerate(zip(samples, matches, strict=True))
        ]
        labels, corners, weights, true_predicates, predicate_weights = (
            torch.stack(each, 1) for each in zip(*targets, strict=True)
        )
        sizes = output.num_entities, predicates.shape[2]
        counts = Counts.of(samples, sizes, self.background_weight)

        def total(losses: Tensor, weights: Tensor, divisor: float) -> Tensor:
            return (losses * weights).sum() / shared_count(divisor, losses)

        matched = labels != ends.logits.shape[-1] - 1
        l1 = (ends.boxes - bbox_xyxy_to_cxcywh(corners)).abs().sum(-1)
        giou = _overlaps(ends.boxes, corners, mode="giou", is_aligned=True)
        of_boxes = self.l1_weight * l1 + self.giou_weight * (1 - giou)
        of_classes = self.class_weight * _cross_entropy(ends.logits, labels)
        of_predicates = self.predicate_weight * _cross_entropy(predicates, true_predicates)
        return {
            "loss_end_cls": total(of_classes, weights, counts.class_divisor),
            "loss_end_box": total(of_boxes, matched, counts.box_divisor),
            "loss_predicate": total(of_predicates, predicate_weights, counts.triplet_weight),
        }

    @torch.no_grad()
    def _cost(self, output: Triplets, index: int, sample: DetDataSample) -> Tensor:
        """The cost [L, R, T] of giving each true triplet of image `index` to each query."""
        truth, logits = sample.gt_relations, output.predicates[:, index]
        subjects, objects = box_cost(self.end_costs, output.ends, index, sample).chunk(2, dim=2)
        predicates = self.predicate_cost(InstanceData(scores=logits.flatten(0, 1)), truth)
        predicates = predicates.unflatten(0, logits.shape[:2]).mT
        return subjects[:, truth.pairs[:, 0]] + objects[:, truth.pairs[:, 1]] + predicates

    @torch.no_grad()
    def _targets(
        self, output: Triplets, index: int, sample: DetDataSample, match: Tensor
    ) -> tuple[Tensor, ...]:
        """One image's targets, under `match` [L, R].

        Returns:
            The ends' labels [L, 2T], corners [L, 2T, 4] and class weights [L, 2T], and the queries'
            predicates [L, T] and predicate weights [L, T].
        """
        truth, labels, corners = (
            sample.gt_relations,
            sample.gt_instances.labels,
            true_corners(sample),
        )
        layers, _, queries, columns = output.predicates.shape
        # Each query's triplet, or R for none. UNMATCHED indexes the extra last slot.
        owner = match.new_full((layers, queries + 1), len(truth))
        rows = torch.arange(len(truth), device=match.device).expand_as(match)
        owner = owner.scatter_(1, match % (queries + 1), rows)[:, :-1]
        entity = F.pad(truth.pairs, (0, 0, 0, 1), value=len(labels))[owner].mT.flatten(1)

        ends = output.ends[:, index]
        overlaps = _overlaps(ends.boxes.flatten(0, 1), corners)
        same_class = ends.logits[..., :-1].argmax(-1).flatten()[:, None] == labels
        found = (same_class & (overlaps >= self.iou_threshold)).any(1).view_as(entity)
        return (
            F.pad(labels, (0, 1), value=ends.logits.shape[-1] - 1)[entity],
            F.pad(corners, (0, 0, 0, 1))[entity],
            torch.where(entity < len(labels), 1.0, self.background_weight * ~found),
            F.pad(truth.labels, (0, 1), value=columns - 1)[owner],
            F.pad((~truth.ignored).float(), (0, 1), value=self.background_weight)[owner],
        )


def _overlaps(boxes: Tensor, corners: Tensor, **options: Any) -> Tensor:
    """mmdet's overlaps between predicted centre-size `boxes` and true `corners`."""
    with uploading_ahead(boxes):
        return bbox_overlaps(bbox_cxcywh_to_xyxy(boxes), corners, eps=1e-12, **options)


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    return losses.view_as(labels)
