"""What an ONNX file computes, for one image of any size."""

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.export.tracing import SymbolicSizes
from mmsgg.inference.backends.onnx import MASK_OUTPUTS, OUTPUTS
from mmsgg.inference.decoder import MAX_POOL, GraphDecoder
from mmsgg.inference.panoptic import unpadded_grid
from mmsgg.inference.preprocessing import padded
from mmsgg.models import Candidates, Queries, SceneGraphModel

DECODED = "entity_labels", "entity_scores", "entity_boxes", "triplets", "triplet_scores"


class Network(nn.Module):
    """From resized uint8 RGB pixels [3, H, W] to the tensors of `names`.

    Args:
        decode: also give the decoder's best triplets, for callers in other languages.
    """

    def __init__(self, model: SceneGraphModel, decode: bool) -> None:
        super().__init__()
        self.model, self.decode, self.post = model, decode, model.postprocessor()
        if decode and (type(model.decoder) is not GraphDecoder or model.decoder.sgtr_nms):
            raise InputError("--decode has only GraphDecoder's usual NMS; export without it")
        self.names = [*OUTPUTS, *MASK_OUTPUTS * model.capabilities.masks, *DECODED * decode]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        (_, height, width), settings = pixels.shape, self.model.data_preprocessor
        shape = padded(height, settings.pad_size_divisor), padded(width, settings.pad_size_divisor)
        inputs = pixels.float().flip(0) if settings._channel_conversion else pixels.float()
        if settings._enable_normalize:
            inputs = (inputs - settings.mean) / settings.std
        if settings.pad_size_divisor > 1:
            margins = 0, shape[1] - width, 0, shape[0] - height
            inputs = F.pad(inputs, margins, value=settings.pad_value)
        sample = DetDataSample()
        for name, value in ("img_shape", (height, width)), ("batch_input_shape", shape):
            sample.set_field(value, name, field_type="metainfo")
        with SymbolicSizes():
            found = self.model.detect(inputs[None], [sample])
            queries, (candidates,), _ = self.model.relate(found, [sample])
        batched = queries.probabilities, queries.boxes, queries.features
        return (
            *(each[0] for each in batched),
            *(candidates.pairs, candidates.logits, candidates.weights),
            *(each[0] for each in queries.mask_factors or ()),
            *(self._decoded(queries, candidates, sample) if self.decode else ()),
        )

    def _decoded(self, queries: Queries, candidates: Candidates, sample: DetDataSample) -> tuple:
        """`GraphDecoder`'s first `max_triplets`, in standard operators."""
        post, pairs = self.post, candidates.pairs
        decoder, (scores, labels) = post.decoder, queries.probabilities[0].max(1)
        corners = bbox_cxcywh_to_xyxy(queries.boxes[0])
        overlaps = _overlaps(queries, corners.clamp(0, 1), sample)
        twins = torch.eye(len(labels)) > 0
        if decoder.nms_iou is not None:
            twins = twins | ((overlaps > decoder.nms_iou) & (labels[:, None] == labels))
        logits, weights = decoder.factors(
            pairs, candidates.logits, candidates.weights, scores, post.counts
        )
        real = pairs[:, 0] != pairs[:, 1]
        if queries.masks is not None:
            real = real & (overlaps.amax(1)[pairs].amin(1) > 0)
        allowed = real[:, None] & (logits > -torch.inf)
        flat = (logits.sigmoid() * weights[:, None]).where(allowed, -1.0).flatten()
        ranked, pool = flat.topk(min(MAX_POOL, len(flat)))
        triplets = torch.column_stack([pairs[pool // logits.shape[1]], pool % logits.shape[1]])
        kept = _greedy_nms(triplets, ranked >= 0, twins, decoder.max_triplets)
        boxes = corners.clamp(0, 1) if decoder.clip_boxes else corners
        return labels, scores, boxes, triplets[kept], ranked[kept]


def _overlaps(queries: Queries, corners: Tensor, sample: DetDataSample) -> Tensor:
    """[N, N] the IoU of the entities' masks or, without any, of their `corners`."""
    if queries.masks is None:
        return bbox_overlaps(corners, corners, eps=1e-12)
    grid = queries.masks.shape[2:]
    height, width = unpadded_grid(grid, sample.img_shape, sample.batch_input_shape)
    masks = (queries.masks[0, :, :height, :width] > 0).flatten(1).float()
    shared, areas = masks @ masks.T, masks.sum(1)
    return shared / (areas[:, None] + areas - shared).clamp(min=1)


def _greedy_nms(triplets: Tensor, alive: Tensor, twins: Tensor, count: int) -> Tensor:
    """The positions of the first `count` survivors among ranked `triplets` [T, 3]."""
    subjects, objects, predicates = (column.clone() for column in triplets.unbind(1))
    positions = torch.arange(len(triplets))

    def unfinished(alive: Tensor, kept: Tensor) -> Tensor:
        return alive.any() & (kept.sum() < count)

    def keep_best(alive: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        best = alive.float().argmax()[None]
        repeats = twins[subjects[best]][0][subjects] & twins[objects[best]][0][objects]
        return alive & ~(repeats & (predicates == predicates[best])), kept | (positions == best)

    _, kept = torch.while_loop(unfinished, keep_best, (alive, torch.zeros_like(alive)))
    return kept.nonzero()[:, 0]
