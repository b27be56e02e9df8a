"""A Mask2Former head's own costs and losses, for all layers at once and under any matching.

A mask is its query's embedding times the mask features, and bilinear sampling is linear, so the
costs sample the features once, and the losses compute only the masks of matched queries. mmdet
holds every mask of every layer. This calls the head's cost and loss modules; tests hold the two
equal.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import Mask2FormerHead
from mmdet.models.utils import get_uncertain_point_coords_with_randomness
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.adapters.box_losses import matched_classes
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.finite import total_cost
from mmsgg.models.losses import shared_count
from mmsgg.models.transfers import upload, uploading_ahead

BLOCK = 4_000_000  # Mask values that are costed at once; each cost makes several copies of them.


@dataclass
class MaskOutputs:
    """Class `logits` [L, B, N, C + 1], mask `embeddings` [L, B, N, D], and mask `features`
    [B, D, h, w], which cover the (height, width) `padded_shape` of the batch."""

    logits: Tensor
    embeddings: Tensor
    features: Tensor
    padded_shape: tuple[int, int]


def mask_logits(embeddings: Tensor, features: Tensor) -> Tensor:
    """The masks [..., h, w] of `embeddings` [..., D] on one image's `features` [D, h, w]."""
    return (embeddings @ features.flatten(1)).unflatten(-1, features.shape[1:])


@torch.no_grad()
def mask_cost(
    head: Mask2FormerHead, outputs: MaskOutputs, index: int, sample: DetDataSample
) -> Tensor:
    """The sum [L, M, N] of the head's match costs for image `index`."""
    logits, features = outputs.logits[:, index], outputs.features[index]
    truth = _true_masks(sample, outputs)
    if head.num_points:
        points = torch.rand(1, head.num_points, 2, device=features.device)
        features, truth = _at(features[None], points)[0], _at(truth[None], points)[0]
    else:
        truth = _shrunk(truth, features)
    true = InstanceData(labels=sample.gt_instances.labels, masks=truth.flatten(1))
    features, costs = features.flatten(1), []
    embeddings = outputs.embeddings[:, index]
    layers = max(1, BLOCK // (embeddings.shape[1] * features.shape[1]))
    for scores, block in zip(logits.split(layers), embeddings.split(layers), strict=True):
        predicted = InstanceData(scores=scores.flatten(0, 1), masks=block.flatten(0, 1) @ features)
        terms: dict[str, Tensor] = {}
        for term in head.assigner.match_costs:
            name = type(term).__name__
            terms[name] = term(predicted, true) + terms.get(name, 0)
        costs.append(total_cost(terms, sample))
    return torch.cat(costs).unflatten(0, logits.shape[:2]).mT


def mask_losses(
    head: Mask2FormerHead, outputs: MaskOutputs, matches: list[Tensor], samples: SampleList
) -> dict[str, Tensor]:
    """The last layer's class, mask and dice losses, and the sum of all earlier layers'.

    Args:
        matches: each image's [L, M]: the query of each entity in each layer, or UNMATCHED.
    """
    logits, match = outputs.logits, torch.cat(matches, dim=1)
    layers = torch.arange(len(logits), device=logits.device)[:, None]
    parts = []
    # Unbound once, since each indexing would get a gradient as large as the whole batch.
    images = zip(outputs.embeddings.unbind(1), outputs.features, matches, samples, strict=True)
    for index, (embeddings, features, queries, sample) in enumerate(images):
        labels, predicted = sample.gt_instances.labels, embeddings[layers, queries].transpose(0, 1)
        compared = _compared(head, mask_logits(predicted, features), _true_masks(sample, outputs))
        parts.append((torch.full_like(labels, index), labels, *compared))
    image_of, labels, predicted, truth = (torch.cat(part) for part in zip(*parts, strict=True))

    classes = matched_classes(logits, (layers, image_of, match), labels, head.num_classes)
    matched = match.T != UNMATCHED
    count = shared_count(matched.sum() / len(logits), logits)
    terms = {"loss_cls": _class_loss(head, logits, classes)}
    for name, loss in ("loss_mask", head.loss_mask), ("loss_dice", head.loss_dice):
        each = loss(predicted.flatten(0, 1), truth.flatten(0, 1), reduction_override="none")
        each = each.mean(1) if each.dim() > 1 else each
        terms[name] = (each.view_as(matched) * matched).sum(0) / count
    earlier = torch.stack(list(terms.values()))[:, :-1].sum()
    return {name: term[-1] for name, term in terms.items()} | {"loss_aux": earlier}


def _class_loss(head: Mask2FormerHead, logits: Tensor, classes: Tensor) -> Tensor:
    """The loss [L] of each layer. All match equally many queries, so they share one divisor."""
    with uploading_ahead(logits):
        each = head.loss_cls(logits.flatten(0, 2), classes.flatten(), reduction_override="none")
    total_weight = upload(head.class_weight, logits)[classes].sum() / len(logits)
    return each.view(len(logits), -1).sum(1) / shared_count(total_weight, logits)


def _compared(head: Mask2FormerHead, predicted: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The values [M, L, K] of `predicted` [M, L, h, w] and of `truth` [M, H, W], at the K points
    that the loss looks at."""
    if not head.num_points:
        return predicted.flatten(2), _shrunk(truth, predicted)[:, None].expand_as(
            predicted
        ).flatten(2)
    shape = *predicted.shape[:2], head.num_points
    if not len(predicted):
        return predicted.reshape(shape), predicted.new_zeros(shape)
    masks = predicted.flatten(0, 1)[:, None]
    with torch.no_grad():
        ratios = head.oversample_ratio, head.importance_sample_ratio
        points = get_uncertain_point_coords_with_randomness(masks, None, head.num_points, *ratios)
        # All layers' points at once, so that no true mask is copied for each layer.
        targets = _at(truth[:, None], points.view(len(truth), -1, 2))
    return _at(masks, points).view(shape), targets.view(shape)


def _true_masks(sample: DetDataSample, outputs: MaskOutputs) -> Tensor:
    """The sample's masks [M, H, W] as floats, padded as the batch is."""
    if "masks" not in sample.gt_instances:
        raise InputError("a panoptic model trains on masks: give LoadSceneGraph with_mask=True")
    masks = upload(sample.gt_instances.masks.masks, outputs.features, torch.uint8)
    padded = outputs.features.new_zeros(len(masks), *outputs.padded_shape)
    padded[:, : masks.shape[1], : masks.shape[2]] = masks
    return padded


def _shrunk(masks: Tensor, like: Tensor) -> Tensor:
    """The share [M, h, w] of each cell of `like` [..., h, w] that `masks` [M, H, W] cover."""
    return F.adaptive_avg_pool2d(masks[:, None], (like.shape[-2], like.shape[-1]))[:, 0]


def _at(maps: Tensor, points: Tensor) -> Tensor:
    """Samples `maps` [B, C, h, w] at `points` [B, K, 2], fractions x and y, giving [B, C, K]."""
    return F.grid_sample(maps, 2 * points[:, None] - 1, align_corners=False)[:, :, 0]
