"""A Mask2Former head's own costs and losses, for all layers at once and under any matching.

A mask is its query's embedding times the mask features, and bilinear sampling is linear. Costs so
sample the features once, and losses compute only the masks of matched queries, where mmdet holds
every mask of every layer. This calls the head's cost and loss modules; tests hold the two equal.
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
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.finite import total_cost
from mmsgg.models.losses import shared_count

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
    """[..., h, w] the masks of `embeddings` [..., D] on one image's `features` [D, h, w]."""
    return (embeddings @ features.flatten(1)).unflatten(-1, features.shape[1:])


@torch.no_grad()
def mask_cost(
    head: Mask2FormerHead, outputs: MaskOutputs, index: int, sample: DetDataSample
) -> Tensor:
    """[L, M, N] the sum of the head's match costs for image `index`."""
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
    logits = outputs.logits
    classes = logits.new_full(logits.shape[:3], head.num_classes, dtype=torch.long)
    parts = []
    # Unbound once, since each indexing would get a gradient as large as the whole batch.
    images = zip(outputs.embeddings.unbind(1), outputs.features, matches, samples, strict=True)
    for index, (embeddings, features, match, sample) in enumerate(images):
        layer, entity = (match != UNMATCHED).nonzero(as_tuple=True)
        query = match[layer, entity]
        classes[layer, index, query] = sample.gt_instances.labels[entity]
        predicted = mask_logits(embeddings[layer, query], features)
        parts.append((layer, *_compared(head, predicted, _true_masks(sample, outputs), entity)))
    layer, predicted, truth = (torch.cat(part) for part in zip(*parts, strict=True))

    count = shared_count(len(layer) / len(logits), logits)
    terms = {"loss_cls": _class_loss(head, logits, classes)}
    for name, loss in ("loss_mask", head.loss_mask), ("loss_dice", head.loss_dice):
        each = loss(predicted, truth, reduction_override="none")
        each = each.mean(1) if each.dim() > 1 else each
        terms[name] = each.new_zeros(len(logits)).index_add(0, layer, each) / count
    earlier = torch.stack(list(terms.values()))[:, :-1].sum()
    return {name: term[-1] for name, term in terms.items()} | {"loss_aux": earlier}


def _class_loss(head: Mask2FormerHead, logits: Tensor, classes: Tensor) -> Tensor:
    """[L]. Every layer matches equally many queries, so one divisor serves for all."""
    each = head.loss_cls(logits.flatten(0, 2), classes.flatten(), reduction_override="none")
    total_weight = logits.new_tensor(head.class_weight)[classes].sum() / len(logits)
    return each.view(len(logits), -1).sum(1) / shared_count(total_weight, logits)


def _compared(
    head: Mask2FormerHead, predicted: Tensor, truth: Tensor, entity: Tensor
) -> tuple[Tensor, Tensor]:
    """[T, K] each: `predicted` [T, h, w], and their `entity` [T] of `truth` [M, H, W], at the
    points that the loss looks at."""
    if not head.num_points:
        return predicted.flatten(1), _shrunk(truth, predicted).flatten(1)[entity]
    if not len(predicted):
        nothing = predicted.reshape(0, head.num_points)
        return nothing, nothing.detach()
    with torch.no_grad():
        ratios = head.oversample_ratio, head.importance_sample_ratio
        points = get_uncertain_point_coords_with_randomness(
            predicted[:, None], None, head.num_points, *ratios
        )
        targets = points.new_empty(points.shape[:2])
        # Mask by mask, so that no true mask is copied for each layer.
        for row, mask in enumerate(truth):
            own = points[entity == row]
            targets[entity == row] = _at(mask.expand(len(own), 1, -1, -1), own)[:, 0]
    return _at(predicted[:, None], points)[:, 0], targets


def _true_masks(sample: DetDataSample, outputs: MaskOutputs) -> Tensor:
    """[M, H, W] float, padded as the batch is."""
    if "masks" not in sample.gt_instances:
        raise InputError("a panoptic model trains on masks: give LoadSceneGraph with_mask=True")
    masks = torch.as_tensor(sample.gt_instances.masks.masks, device=outputs.features.device)
    padded = outputs.features.new_zeros(len(masks), *outputs.padded_shape)
    padded[:, : masks.shape[1], : masks.shape[2]] = masks
    return padded


def _shrunk(masks: Tensor, like: Tensor) -> Tensor:
    """[M, h, w] the share of each cell of `like` [..., h, w] that `masks` [M, H, W] cover."""
    return F.adaptive_avg_pool2d(masks[:, None], (like.shape[-2], like.shape[-1]))[:, 0]


def _at(maps: Tensor, points: Tensor) -> Tensor:
    """[B, C, K] `maps` [B, C, h, w] at `points` [B, K, 2], given as fractions x and y."""
    return F.grid_sample(maps, 2 * points[:, None] - 1, align_corners=False)[:, :, 0]
