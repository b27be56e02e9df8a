"""Where SGTR's predicate nodes look."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from mmsgg.models.sgtr.head import SGTRHead, SGTROutput

BOX_GRID = 64


@contextmanager
def recording_attention(head: SGTRHead) -> Iterator[None]:
    """While this lasts, the head gives each sample `attention`: the last decoder layer's maps
    [Q, h, w] by part, and `rows_per_node`, which leads from a candidate's row to its node."""

    def record(_: SGTRHead, args: tuple, output: SGTROutput) -> None:
        rows = len(head.candidates(output)[0].pairs) // output.nodes.logits.shape[2]
        for index, sample in enumerate(args[1]):
            boxes = output.entities.boxes[index]
            sample.rows_per_node = rows
            sample.attention = {
                part: _on_picture(layers[-1, index].float(), boxes, sample)
                for part, layers in output.attention.items()
            }

    with (
        head.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"attention": True}), with_kwargs=True
        ),
        head.register_forward_hook(record),
    ):
        yield


def _on_picture(weights: Tensor, boxes: Tensor, sample: DetDataSample) -> Tensor:
    """Weights [Q, h, w] without the padding, or weights [Q, N] painted on the entities' boxes."""
    if weights.dim() == 3:
        sides = zip(weights.shape[1:], sample.img_shape, sample.batch_input_shape, strict=False)
        height, width = (math.ceil(cells * side / padded) for cells, side, padded in sides)
        return weights[:, :height, :width]
    corners = bbox_cxcywh_to_xyxy(boxes)[..., None] * BOX_GRID
    cells = torch.arange(BOX_GRID, device=boxes.device)
    columns, rows = ((cells + 1 > corners[:, :2]) & (cells < corners[:, 2:])).float().unbind(1)
    return (weights @ (rows[:, :, None] * columns[:, None]).flatten(1)).unflatten(1, (BOX_GRID, -1))


def relation_attention(sample: DetDataSample) -> dict:
    """Each part's float32 maps [R, h, w], one for each of the sample's relations."""
    nodes = sample.pred_relations.rows // sample.rows_per_node
    return {part: maps[nodes].float().cpu().numpy() for part, maps in sample.attention.items()}
