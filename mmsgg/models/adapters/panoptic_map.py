"""From overlapping masks to disjoint segments, by the rule of mmdet's MaskFormerFusionHead."""

from collections.abc import Collection, Iterable, Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor


def mask_boxes(masks: Tensor) -> Tensor:
    """[N, 4] the corners around boolean `masks` [N, H, W]; zeros for an empty one."""
    ends = []
    for axis in 1, 2:
        # On bytes, because torch reduces them many times faster than booleans.
        filled = masks.view(torch.uint8).amax(axis)
        ends += [filled.argmax(1), (filled.shape[1] - filled.flip(1).argmax(1)) * filled.amax(1)]
    return torch.stack([ends[0], ends[2], ends[1], ends[3]], dim=1).float()


def panoptic_segments(
    entities: InstanceData,
    logits: Iterable[Tensor],
    shape: Sequence[int],
    stuff: Collection[int],
    min_visible: float,
) -> InstanceData:
    """Gives each pixel to the entity with the largest score times mask probability.

    Args:
        entities: their `labels` and `scores`.
        logits: each entity's mask, of the (height, width) `shape`. One is held at a time.
        stuff: the labels whose entities merge into one segment.
        min_visible: an entity that wins a smaller share of its own area is left out.

    Returns:
        `labels`, `scores`, `bboxes` and disjoint boolean `masks`.
    """
    best = entities.scores.new_full(shape, -1.0)
    owner = torch.zeros_like(best, dtype=torch.int16)
    covered = []
    for row, (score, mask) in enumerate(zip(entities.scores, logits, strict=True)):
        covered.append(mask >= 0)
        claim = mask.sigmoid().mul_(score)
        owner.masked_fill_(claim > best, row)
        torch.maximum(best, claim, out=best)

    segments: dict[int, Tensor] = {}  # By the row of the best entity in each.
    leaders: dict[int, int] = {}
    for row in entities.scores.argsort(descending=True, stable=True).tolist():
        won, label = owner == row, int(entities.labels[row])
        mask = won & covered[row]
        if (
            mask.count_nonzero()
            and won.count_nonzero() / covered[row].count_nonzero() >= min_visible
        ):
            leader = leaders.setdefault(label, row) if label in stuff else row
            segments[leader] = mask | segments[leader] if leader in segments else mask
    kept = entities[owner.new_tensor(list(segments), dtype=torch.long)]
    masks = torch.stack([*segments.values()]) if segments else best.new_zeros(0, *shape).bool()
    return InstanceData(
        labels=kept.labels, scores=kept.scores, bboxes=mask_boxes(masks), masks=masks
    )
