"""The sets of entities that a context head trains on, with their labels and relations.

The papers train one model on detections and others on true boxes. Here each image gives both
sets, so that one model serves SGDet, SGCls and PredCls. All shapes are fixed, and unwanted
entries are masked, so that nothing waits for a GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from torch import Tensor

from mmsgg.models.adapters.base import true_corners
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.structures import Queries
from mmsgg.models.transfers import uploading_ahead

HIT_IOU = 0.5


@dataclass
class Examples:
    """S = 2B sets of N entities: each image's detections, and then each image's true entities.

    Attributes:
        present: [S, N] false for padding.
        labels: [S, N] true classes; C for background.
        related: [S, N, N] whether a pair has a relation.
        pairs: [S, K, 2] the pairs to train on, related ones first.
        predicates: [S, K, P + 1] their targets. A row of zeros is padding.
    """

    entities: Queries
    present: Tensor
    labels: Tensor
    related: Tensor
    pairs: Tensor
    predicates: Tensor


def examples(
    queries: Queries,
    detections: Queries,
    matches: list[Tensor],
    samples: SampleList,
    num_predicates: int,
    num_pairs: int,
    training: bool = True,
) -> Examples:
    """`matches` pairs true entities with `queries`. `detections` are those that prediction uses.
    Unless `training`, nothing is random, so that a held-out loss repeats."""
    size, draw = detections.boxes.shape[1], torch.rand if training else torch.zeros
    sets = [_detected(detections, *each) for each in enumerate(samples)]
    sets += [_true(queries, i, sample, matches[i], size, draw) for i, sample in enumerate(samples)]
    features, probabilities, boxes, truth = (
        torch.stack(field) for field in zip(*sets, strict=True)
    )
    present = truth != UNMATCHED
    present[: len(samples)] = True
    tables = [_relation_table(sample, num_predicates) for sample in samples]
    labels = [F.pad(s.gt_instances.labels, (0, 1), value=probabilities.shape[2]) for s in samples]
    targets = [
        (label[entities], *_pairs(table, entities, num_pairs, draw))
        for label, table, entities in zip(2 * labels, 2 * tables, truth, strict=True)
    ]
    entities = Queries(features, probabilities.detach(), boxes.detach())
    return Examples(entities, present, *(torch.stack(each) for each in zip(*targets, strict=True)))


def _detected(queries: Queries, index: int, sample: DetDataSample) -> tuple[Tensor, ...]:
    """Features, probabilities, boxes, and the true entity [N] that each detection has found."""
    probabilities, boxes = queries.probabilities[index], queries.boxes[index]
    with uploading_ahead(boxes):
        overlaps = bbox_overlaps(bbox_cxcywh_to_xyxy(boxes.detach()), true_corners(sample))
    # A hypothesis for one class finds no entity of another.
    overlaps = overlaps * (probabilities[:, sample.gt_instances.labels] > 0)
    truth = F.pad(overlaps, (1, 0), value=HIT_IOU).argmax(1) - 1
    return queries.features[index], probabilities, boxes, truth


def _true(
    queries: Queries, index: int, sample: DetDataSample, match: Tensor, size: int, draw: Callable
) -> tuple[Tensor, ...]:
    """The same for the true boxes, padded or cut to `size`. Half of the time, labels are given."""
    guessed = queries.probabilities[index, match]
    known = torch.zeros_like(guessed).scatter(1, sample.gt_instances.labels[:, None], 1.0)
    probabilities = known.where(draw((), device=match.device) < 0.5, guessed)
    fields = (
        queries.features[index, match],
        probabilities,
        bbox_xyxy_to_cxcywh(true_corners(sample)),
    )
    truth = torch.arange(len(match), device=match.device).masked_fill(match == UNMATCHED, UNMATCHED)
    padding = max(size - len(match), 0)
    return (
        *(F.pad(field[:size], (0, 0, 0, padding)) for field in fields),
        F.pad(truth[:size], (0, padding), value=UNMATCHED),
    )


def _relation_table(sample: DetDataSample, num_predicates: int) -> Tensor:
    """[M + 1, M + 1, P + 1] each pair's share of each predicate, or of "no relation".

    It is zero for pairs that teach nothing: an entity with itself, a pair whose relations are all
    ignored, and the last row and column, which UNMATCHED indexes.
    """
    relations, count = sample.gt_relations, len(sample.gt_instances)
    entries = *relations.pairs.unbind(1), relations.labels
    empty = sample.gt_instances.bboxes.new_zeros(count, count, num_predicates)
    stated = empty.index_put(entries, empty.new_ones(()))
    kept = empty.index_put(entries, (~relations.ignored).to(empty), accumulate=True).clamp(max=1)
    shares = kept / kept.sum(2, keepdim=True).clamp(min=1)
    table = torch.cat([shares, 1 - stated.amax(2, keepdim=True)], 2)
    table.diagonal().zero_()
    return F.pad(table, (0, 0, 0, 1, 0, 1))


def _pairs(
    table: Tensor, truth: Tensor, count: int, draw: Callable
) -> tuple[Tensor, Tensor, Tensor]:
    """`related`, `pairs` and `predicates` of one set, whose entities stand for `truth` [N].

    Only pairs of real entities count. The decoder multiplies by the entities' own scores, so the
    head need not learn their doubt a second time.
    """
    ends = truth[:, None], truth[None]
    related, counted = (table[..., :-1].sum(2) > 0)[ends], (table.sum(2) > 0)[ends]
    priority = draw(related.shape, device=table.device) + related + counted
    best = priority.flatten().topk(min(count, priority.numel())).indices
    pairs = torch.stack([best // len(truth), best % len(truth)], 1)
    return related, pairs, table[truth[pairs].unbind(1)]
