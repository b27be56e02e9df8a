"""The adapter for mmdet's Mask2Former. Things and stuff alike are entities."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.config import ConfigDict
from mmengine.dist import broadcast
from torch import Tensor

from mmsgg.graph import Vocabulary
from mmsgg.inference.panoptic import PanopticRule, unpadded_grid
from mmsgg.models.adapters.base import TrainingAdapter
from mmsgg.models.adapters.mask_losses import MaskOutputs, mask_cost, mask_losses
from mmsgg.models.adapters.query_selection import SpareQueries
from mmsgg.models.assigners import solve_all
from mmsgg.models.structures import ImageFeatures, Queries, TrainingStart
from mmsgg.registry import MODELS
from mmsgg.upstream.recomputing import recompute_in_backward


@MODELS.register_module()
class Mask2FormerAdapter(TrainingAdapter):
    """Runs Mask2Former's layers without ever holding a full mask for every query and layer.

    With `train_cfg.num_points=None`, costs and losses use every cell of the mask grid in place
    of random points, which suits small images.

    Args:
        no_object_weight: of unmatched queries in the class loss.
        segment_score, min_visible: see `PanopticRule`.
        recompute: keep no activations inside the pixel decoder's encoder layers or a ResNet's
            blocks, and compute them again in the backward pass.
    """

    detectors = ("Mask2Former",)
    gives_masks = True
    #: Set on the first rank by a checkpoint that has more queries than the model.
    spare_queries: SpareQueries | None = None

    def __init__(
        self,
        detector: ConfigDict,
        num_classes: int,
        no_object_weight: float = 0.1,
        segment_score: float = 0.8,
        min_visible: float = 0.8,
        recompute: bool = False,
    ) -> None:
        # mmdet expects stuff last and rebuilds it from a semantic map, which would renumber the
        # ends of relations. So the detector takes every class for a thing.
        sizes = {"num_things_classes": num_classes, "num_stuff_classes": 0}
        detector.panoptic_head.update(sizes)
        detector.panoptic_head.loss_cls.class_weight = [1.0] * num_classes + [no_object_weight]
        detector.panoptic_fusion_head = ConfigDict(type="MaskFormerFusionHead", **sizes)
        self.detector = MODELS.build(detector)
        self.head = self.detector.panoptic_head
        if recompute:
            # A norm that follows the batch would count it twice.
            frozen = getattr(self.detector.backbone, "norm_eval", False)
            blocks = [m for m in self.detector.backbone.modules() if isinstance(m, Bottleneck)]
            for layer in (*self.head.pixel_decoder.encoder.layers, *blocks * frozen):
                recompute_in_backward(layer)
        self.embed_dims = self.head.decoder_embed_dims
        self.panoptic = PanopticRule(segment_score, min_visible)

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.panoptic = self.panoptic.naming(vocabulary)

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        if self.spare_queries:
            self.spare_queries.keep_best(self, dataset, start.smoke)
            self.spare_queries = None
        for table in self.head.query_embed, self.head.query_feat:
            broadcast(table.weight.data)

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        maps = self.detector.extract_feat(inputs.contiguous(memory_format=torch.channels_last))
        features, maps = self.head.pixel_decoder(maps)
        levels = [
            self._level(*each) for each in enumerate(maps[: self.head.level_embed.num_embeddings])
        ]
        states, embeddings = self._decode(levels, features)
        with torch.autocast(inputs.device.type, enabled=False):
            states, shape = states.float(), (inputs.shape[2], inputs.shape[3])
            logits = self.head.cls_embed(states)
            outputs = MaskOutputs(logits, embeddings.float(), features.float(), shape)
            factors = outputs.embeddings[-1].detach(), outputs.features.detach()
            masks = (factors[0] @ factors[1].flatten(2)).unflatten(-1, features.shape[2:])
        boxes = [_box_around(m, each, shape) for m, each in zip(masks, samples, strict=True)]
        return Queries(
            features=states[-1],
            probabilities=logits[-1].softmax(-1)[..., :-1],
            boxes=bbox_xyxy_to_cxcywh(torch.stack(boxes)),
            image=levels[0],
            masks=masks,
            mask_factors=factors,
            raw=outputs,
        )

    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        return [mask_cost(self.head, queries.raw, *each) for each in enumerate(samples)]

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        earlier = solve_all([cost[:-1] for cost in costs])
        every = [torch.cat([own, last[None]]) for own, last in zip(earlier, matches, strict=True)]
        return mask_losses(self.head, queries.raw, every, samples)

    def _level(self, level: int, memory: Tensor) -> ImageFeatures:
        """One of the pixel decoder's maps [B, D, h, w], as the query decoder reads it."""
        batch, _, height, width = memory.shape
        tokens = self.head.decoder_input_projs[level](memory).flatten(2).mT
        unpadded = memory.new_zeros(1, height, width, dtype=torch.bool)
        position = self.head.decoder_positional_encoding(unpadded).flatten(2).mT.contiguous()
        tokens = tokens.contiguous() + self.head.level_embed.weight[level]
        return ImageFeatures(tokens, position.expand(batch, -1, -1), None, (height, width))

    def _decode(self, levels: list[ImageFeatures], features: Tensor) -> tuple[Tensor, Tensor]:
        """The normalised states and the mask embeddings, [L, B, N, D] each, of the initial
        queries and of every layer."""
        head, decoder = self.head, self.head.transformer_decoder
        # Resizing commutes with the product, so the features shrink once and no mask does.
        shrunk = [
            F.interpolate(features.detach(), level.grid, mode="bilinear").flatten(2)
            for level in levels
        ]
        query = head.query_feat.weight.expand(len(features), -1, -1)
        states = [decoder.post_norm(query)]
        embeddings = [head.mask_embed(states[-1])]
        for number, layer in enumerate(decoder.layers):
            level = levels[number % len(levels)]
            mask = embeddings[-1].detach() @ shrunk[number % len(levels)] < 0
            mask &= ~mask.all(-1, keepdim=True)  # A query with an empty mask looks everywhere.
            query = layer(
                query=query,
                key=level.tokens,
                value=level.tokens,
                query_pos=head.query_embed.weight.expand_as(query),
                key_pos=level.position,
                cross_attn_mask=_for_each_head(mask, head.num_heads),
            )
            states.append(decoder.post_norm(query))
            embeddings.append(head.mask_embed(states[-1]))
        return torch.stack(states), torch.stack(embeddings)


def _for_each_head(mask: Tensor, heads: int) -> Tensor:
    """Attention masks [B, N, K] as torch takes them. It shares that of a lone image itself."""
    return mask[0] if len(mask) == 1 else mask.repeat_interleave(heads, dim=0)


def _box_around(logits: Tensor, sample: DetDataSample, padded: tuple[int, int]) -> Tensor:
    """The corners [N, 4] of masks [N, h, w], as fractions of the image; zeros for an empty one."""
    height, width = unpadded_grid(logits.shape[1:], sample.img_shape[:2], padded)
    ends = []
    for axis, side in (1, width), (2, height):
        filled = (logits[:, :height, :width].amax(axis) > 0).float()
        last = (side - filled.flip(1).argmax(1)) * filled.amax(1)
        ends += [filled.argmax(1) / side, last / side]
    return torch.stack([ends[0], ends[2], ends[1], ends[3]], dim=1)
