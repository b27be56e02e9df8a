"""What passes between SGTR's head, its assembling neck, its assigner and its losses.

Beside the sizes of `structures`, there are L decoder layers, Q predicate nodes and T true triplets
in the whole batch. An axis of 2 is the role: the subject, then the object. Boxes are normalised
centre-size boxes, as the entity queries' are.
"""

from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from torch import Tensor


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
        """[L, B, 2, Q, C] the indicators' class probabilities."""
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
        labels: [T, 2]; boxes: [T, 2, 4].
        queries: [T, 2] the entity query that each end is matched to, or UNMATCHED.
    """

    images: Tensor
    predicates: Tensor
    ignored: Tensor
    labels: Tensor
    boxes: Tensor
    queries: Tensor

    @classmethod
    def of(cls, samples: SampleList, matches: list[Tensor]) -> "TrueTriplets":
        """Collects them, without self-relations, which no pair of entities could express."""
        parts = []
        for image, (sample, match) in enumerate(zip(samples, matches, strict=True)):
            relations = sample.gt_relations
            pairs, predicates = relations.pairs, relations.labels
            ends = sample.gt_instances.labels[pairs], true_boxes(sample)[pairs], match[pairs]
            images = torch.full_like(predicates, image)
            parts.append((pairs, images, predicates, relations.ignored, *ends))
        pairs, *columns = map(torch.cat, zip(*parts, strict=True))
        return cls(*columns)[pairs[:, 0] != pairs[:, 1]]

    def __getitem__(self, rows: Tensor) -> "TrueTriplets":
        return TrueTriplets(*(column[rows] for column in vars(self).values()))


@dataclass
class MatchedNodes:
    """The S nodes, over all layers and images, that stand for a true triplet.

    Attributes:
        layers, nodes: [S]; `truth.images` has the image.
        truth: the triplet of each.
        layer_weights: [L] each layer's share of the loss.
        count: what summed losses are divided by: the matched nodes of one layer.
    """

    layers: Tensor
    nodes: Tensor
    truth: TrueTriplets
    layer_weights: Tensor
    count: Tensor

    def ends(self, values: Tensor) -> Tensor:
        """[L, B, 2, Q, X] to the matched nodes' [S, 2, X]."""
        return values[self.layers, self.truth.images, :, self.nodes]

    def average(self, losses: Tensor) -> Tensor:
        """The losses [S, 2] of both roles, summed over layers and averaged over triplets."""
        return (losses.sum(1) * self.layer_weights[self.layers]).sum() / self.count


def true_boxes(sample: DetDataSample) -> Tensor:
    """[M, 4] the sample's true boxes, normalised."""
    corners, (height, width) = sample.gt_instances.bboxes, sample.img_shape
    return bbox_xyxy_to_cxcywh(corners / corners.new_tensor([width, height, width, height]))


def giou(first: Tensor, second: Tensor, aligned: bool = False) -> Tensor:
    """Of [..., X, 4] and [..., Y, 4] boxes: [..., X, Y], or [..., X] if they are `aligned`."""
    corners = bbox_cxcywh_to_xyxy(first), bbox_cxcywh_to_xyxy(second)
    return bbox_overlaps(*corners, mode="giou", is_aligned=aligned, eps=1e-12)
