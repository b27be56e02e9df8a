"""Adapters for Deformable DETR and DINO, whose encoders have several scales."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.accelerate.deformable import takes_host_shapes
from mmsgg.models.adapters.box_losses import BoxOutputs, box_cost, box_losses
from mmsgg.models.adapters.detr import DETRAdapter, _Raw
from mmsgg.models.adapters.dn_detr import Denoising
from mmsgg.models.assigners import solve_all
from mmsgg.models.structures import ImageFeatures, Queries
from mmsgg.models.transfers import uploading_ahead
from mmsgg.registry import MODELS


@dataclass
class _TwoStageRaw(_Raw):
    proposals: BoxOutputs | None


@MODELS.register_module()
class DeformableDETRAdapter(DETRAdapter):
    """For mmdet's Deformable DETR, with or without box refinement and two stages.

    Args:
        level: the scale that a relation head sees as the image. Of the usual four, 2 has the
            stride of 32 that DETR's has.
    """

    detectors: tuple[str, ...] = ("DeformableDETR",)

    def __init__(self, detector: ConfigDict, num_classes: int, level: int = 2) -> None:
        super().__init__(detector, num_classes)
        if level not in range(levels := self.detector.num_feature_levels):
            raise InputError(
                f"model.adapter.level is {level}, but the detector has {levels} levels"
            )
        self.level = level
        nn.init.zeros_(self.detector.level_embed)  # Raw memory otherwise, until `init_weights`.

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        detector = self.detector
        maps = detector.extract_feat(inputs.contiguous(memory_format=torch.channels_last))
        with uploading_ahead(inputs):
            encoder_inputs, context = detector.pre_transformer(maps, samples)
        if self._takes_host_shapes:
            shapes = [tuple(each.shape[-2:]) for each in maps]
            encoder_inputs["spatial_shapes"] = context["spatial_shapes"] = shapes
        encoded = detector.forward_encoder(**encoder_inputs)
        with uploading_ahead(inputs):
            decoder_inputs, first = self._pre_decoder(encoded, samples)
        decoded = detector.forward_decoder(**context, **decoder_inputs)
        states = decoded["hidden_states"].float()
        with torch.autocast(inputs.device.type, enabled=False):
            references = [each.float() for each in decoded["references"]]
            outputs = BoxOutputs(*detector.bbox_head(states, references))
        proposals, denoising = None, None
        if detector.training and detector.as_two_stage:
            proposed = first["enc_outputs_class"], first["enc_outputs_coord"]
            proposals = BoxOutputs(*(each.float()[None] for each in proposed))
        if first.get("dn_meta"):
            denoising = _denoising(first["dn_meta"], samples, states.device)
        start = denoising.size if denoising else 0
        raw = _TwoStageRaw(outputs[:, :, start:], outputs[:, :, :start], denoising, proposals)
        return Queries(
            features=states[-1, :, start:],
            probabilities=self._probabilities(raw.matching.logits[-1]),
            boxes=raw.matching.boxes[-1],
            image=self._level(maps, encoded, encoder_inputs["feat_pos"]),
            states=states[:, :, start:],
            raw=raw,
        )

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        losses = super().loss(queries, costs, matches, samples)
        if proposals := queries.raw.proposals:
            head, samples = self.detector.bbox_head, self._proposal_targets(samples)
            costs = [box_cost(head.assigner.match_costs, proposals, *s) for s in enumerate(samples)]
            own = solve_all([cost[None] for cost in costs])
            parts = box_losses(head, proposals, own, samples)
            losses["loss_proposals"] = torch.stack(list(parts.values())).sum()
        return losses

    def output_layers(self) -> list[nn.Linear]:
        head, last = self.detector.bbox_head, self.detector.decoder.num_layers - 1
        return [head.cls_branches[last], *head.reg_branches[last][::2]]

    @cached_property
    def _takes_host_shapes(self) -> bool:
        return takes_host_shapes(self.detector)

    def _pre_decoder(self, encoded: dict, samples: SampleList) -> tuple[dict, dict]:
        return self.detector.pre_decoder(**encoded)

    def _proposal_targets(self, samples: SampleList) -> SampleList:
        """The first stage tells only objects from background, in the column of class 0."""
        nameless = [copy(sample) for sample in samples]
        for sample in nameless:
            true = sample.gt_instances
            sample.gt_instances = true.new(bboxes=true.bboxes, labels=torch.zeros_like(true.labels))
        return nameless

    def _level(self, maps: list[Tensor], encoded: dict, position: Tensor) -> ImageFeatures:
        sizes = [each.shape[-2] * each.shape[-1] for each in maps]
        span = slice(sum(sizes[: self.level]), sum(sizes[: self.level + 1]))
        padding, (height, width) = encoded["memory_mask"], maps[self.level].shape[-2:]
        padding = None if padding is None else padding[:, span]
        return ImageFeatures(
            encoded["memory"][:, span], position[:, span], padding, (height, width)
        )


@MODELS.register_module()
class DINOAdapter(DeformableDETRAdapter):
    """For mmdet's DINO, which adds denoising queries, and whose first stage knows the classes."""

    detectors = ("DINO",)

    def _pre_decoder(self, encoded: dict, samples: SampleList) -> tuple[dict, dict]:
        return self.detector.pre_decoder(**encoded, batch_data_samples=samples)

    def _proposal_targets(self, samples: SampleList) -> SampleList:
        return samples


def _denoising(meta: dict, samples: SampleList, device: torch.device) -> Denoising:
    """Each group has a half of positive queries and a half of negative ones. As in mmdet, the
    queries that pad an image count as negative too."""
    size, groups = meta["num_denoising_queries"], meta["num_denoising_groups"]
    starts = torch.arange(groups, device=device)[:, None] * (size // groups)
    slots = [starts + torch.arange(len(each.gt_instances), device=device) for each in samples]
    return Denoising(slots, torch.ones(len(samples), size, dtype=torch.bool, device=device))
