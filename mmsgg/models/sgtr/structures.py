"""What passes between SGTR's head, its assembling neck, its assigner and its losses.

Besides the sizes of `mmsgg.models.structures`, there are L decoder layers, Q predicate nodes and T
true triplets in the whole batch. An axis of 2 is the role: the subject, then the object. Boxes are
normalised centre-size boxes, like those of the entity queries.
"""

from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from torch import Tensor

from mmsgg.models.adapters.box_losses import box_scale
from mmsgg.models.transfers import uploading_ahead


@dataclass
class PredicateNodes:
    """Each layer's predicates, with the two indicators that describe the entities of each.

    Attributes:
        logits: [L, B, Q, P], or P + 1 with a last column for no relation.
        centres: [L, B, 2, Q, 2] where the predicate branch places the two entities.
        class_logits: [L, B, 2, Q, C + 1] the indicators' classes; the last is no object.
        boxes: [L, B, 2, Q, 4] the indicators' boxes.
        features: [L, B, 2, Q, D] the indicators' states.
        pixels: [B, 2] the width and height of each network input, without padding.
    """

    logits: Tensor
    centres: Tensor
    class_logits: Tensor
    boxes: Tensor
    features: Tensor
    pixels: Tensor

    @property
    def classes(self) -> Tensor:
        """The indicators' class probabilities [L, B, 2, Q, C]."""
        return self.class_logits.softmax(-1)[..., :-1]

    def last(self) -> "PredicateNodes":
        """The last layer alone, with L = 1."""
        layered = self.logits, self.centres, self.class_logits, self.boxes, self.features
        logits, centres, class_logits, boxes, features = (each[-1:] for each in layered)
        return PredicateNodes(logits, centres, class_logits, boxes, features, self.pixels)


@dataclass
class Assembled:
    """K triplets for each node: its k-th best subject with its k-th best object.

    Attributes:
        classes: [L, B, N, C] and `boxes`: [L, B, N, 4], of the entities that can be picked.
        picks: [L, B, 2, Q, K] indices of those entities.
        links: [L, B, 2, Q, K] the logarithm of each pick's link score.
    """

    classes: Tensor
    boxes: Tensor
    picks: Tensor
    links: Tensor


@dataclass
class TrueTriplets:
    """The batch's true triplets, image after image.

    Attributes:
        images, predicates: [T].
        ignored: [T] whether resampling has masked the predicate's loss.
        distinct: [T] whether the subject and the object are two entities.
        labels: [T, 2]; boxes: [T, 2, 4]; centres: [T, 2, 2].
        queries: [T, 2] the entity query that each end is matched to, or UNMATCHED.
    """

    images: Tensor
    predicates: Tensor
    ignored: Tensor
    distinct: Tensor
    labels: Tensor
    boxes: Tensor
    centres: Tensor
    queries: Tensor

    @classmethod
    def of(cls, samples: SampleList, matches: list[Tensor]) -> "TrueTriplets":
        """Collects them from the samples, given each image's entity `matches`."""
        parts = []
        for image, (sample, match) in enumerate(zip(samples, matches, strict=True)):
            relations = sample.gt_relations
            pairs, predicates = relations.pairs, relations.labels
            images, boxes = torch.full_like(predicates, image), true_boxes(sample)[pairs]
            flags = relations.ignored, pairs[:, 0] != pairs[:, 1]
            ends = sample.gt_instances.labels[pairs], boxes, boxes[..., :2], match[pairs]
            parts.append((images, predicates, *flags, *ends))
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def __getitem__(self, rows: Tensor) -> "TrueTriplets":
        return TrueTriplets(*(column[rows] for column in vars(self).values()))


@dataclass
class MatchedNodes:
    """The S nodes, over all layers and images, that stand for a true triplet.

    Attributes:
        layers, nodes: [S]; `truth.images` has the image.
        truth: the triplet of each.
        layer_weights: [L] each layer's share of the loss.
        count: the number of triplets that one layer's summed losses are divided by.
    """

    layers: Tensor
    nodes: Tensor
    truth: TrueTriplets
    layer_weights: Tensor
    count: Tensor

    def ends(self, values: Tensor) -> Tensor:
        """Picks the matched nodes' values [S, 2, X] from all nodes' [L, B, 2, Q, X]."""
        return values[self.layers, self.truth.images, :, self.nodes]

    def average(self, losses: Tensor) -> Tensor:
        """The losses [S, 2] of both roles, summed over layers and averaged over triplets."""
        return (losses.sum(1) * self.layer_weights[self.layers]).sum() / self.count


def true_boxes(sample: DetDataSample) -> Tensor:
    """The sample's true boxes [M, 4], normalised."""
    corners = sample.gt_instances.bboxes
    return bbox_xyxy_to_cxcywh(corners / box_scale(sample.img_shape, corners))


def giou(first: Tensor, second: Tensor, aligned: bool = False) -> Tensor:
    """The GIoU [..., X, Y] of boxes [..., X, 4] and [..., Y, 4], or [..., X] if `aligned`."""
    corners = bbox_cxcywh_to_xyxy(first), bbox_cxcywh_to_xyxy(second)
    with uploading_ahead(first):
        return bbox_overlaps(*corners, mode="giou", is_aligned=aligned, eps=1e-12)
