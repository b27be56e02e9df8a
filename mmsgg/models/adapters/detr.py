"""Adapters for the single-scale DETR family: DETR, DAB-DETR and DN-DETR."""

from dataclasses import dataclass

import torch
from mmdet.models import DABDETR
from mmdet.models.task_modules import BBoxL1Cost, IoUCost
from mmdet.structures import DetDataSample, SampleList
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmsgg.models.adapters.base import TrainingAdapter
from mmsgg.models.adapters.box_losses import BoxOutputs, box_cost, box_losses
from mmsgg.models.adapters.dn_detr import Denoising
from mmsgg.models.adapters.feature_cache import FeatureCache
from mmsgg.models.assigners import solve_all
from mmsgg.models.structures import ImageFeatures, Queries
from mmsgg.models.transfers import upload
from mmsgg.registry import MODELS
from mmsgg.upstream.class_weights import silence_class_weights


@dataclass
class _Raw:
    matching: BoxOutputs
    denoised: BoxOutputs
    denoising: Denoising | None


@MODELS.register_module(name=["DETRAdapter", "DABDETRAdapter"])
class DETRAdapter(TrainingAdapter):
    """For mmdet's DETR and DAB-DETR, which go through the same stages.

    Args:
        cache_gb: memory in which training keeps the output of a frozen backbone and encoder.
    """

    detectors: tuple[str, ...] = ("DETR", "ConditionalDETR", "DABDETR")

    def __init__(self, detector: ConfigDict, num_classes: int, cache_gb: float = 0.0) -> None:
        detector.bbox_head.num_classes = num_classes
        self.detector = MODELS.build(detector)
        silence_class_weights(self.detector.bbox_head.loss_cls)
        if isinstance(self.detector, DABDETR):
            # Its decoder refines the anchors in the precision of this layer's output.
            self.detector.bbox_head.fc_reg.register_forward_hook(_to_fp32)
        self.embed_dims = self.detector.embed_dims
        encoders = [getattr(self.detector, name, None) for name in ("backbone", "neck", "encoder")]
        self.cache = FeatureCache(list(filter(None, encoders)), cache_gb) if cache_gb else None

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        if self.cache and self.detector.training:
            image = self._cached(self.cache, inputs, samples)
        else:
            image = self.encode(inputs, samples)
        head_inputs, denoising = self._decode(image, samples)
        # bf16 has eight bits of precision, too few for box coordinates.
        with torch.autocast(inputs.device.type, enabled=False):
            head_inputs = {name: value.float() for name, value in head_inputs.items()}
            outputs = BoxOutputs(*self.detector.bbox_head(**head_inputs))
        start = denoising.size if denoising else 0
        raw = _Raw(outputs[:, :, start:], outputs[:, :, :start], denoising)
        return Queries(
            features=head_inputs["hidden_states"][-1, :, start:],
            probabilities=self._probabilities(raw.matching.logits[-1]),
            boxes=raw.matching.boxes[-1],
            image=image,
            states=head_inputs["hidden_states"][:, :, start:],
            raw=raw,
        )

    def encode(self, inputs: Tensor, samples: SampleList) -> ImageFeatures:
        """Runs the backbone, the neck and the encoder."""
        maps = self.detector.extract_feat(inputs.contiguous(memory_format=torch.channels_last))
        if not self.detector.training:  # Under bf16, the encoder then adds up its layers in fp32.
            maps = [each.float() for each in maps]
        encoder_inputs, context = self.detector.pre_transformer(maps, samples)
        tokens = self.detector.forward_encoder(**encoder_inputs)["memory"]
        return ImageFeatures(
            tokens, context["memory_pos"], context["memory_mask"], tuple(maps[-1].shape[-2:])
        )

    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        terms = self.detector.bbox_head.assigner.match_costs
        return [box_cost(terms, queries.raw.matching, *each) for each in enumerate(samples)]

    def given_cost(
        self, queries: Queries, index: int, sample: DetDataSample, with_labels: bool
    ) -> Tensor:
        terms = self.detector.bbox_head.assigner.match_costs
        if not with_labels:
            terms = [term for term in terms if isinstance(term, BBoxL1Cost | IoUCost)]
        return box_cost(terms, queries.raw.matching[-1:], index, sample)[0]

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        head, raw = self.detector.bbox_head, queries.raw
        losses = box_losses(head, raw.matching[-1:], [m[None, None] for m in matches], samples)
        if len(raw.matching.logits) > 1:
            own = solve_all([cost[:-1, None] for cost in costs])
            earlier = box_losses(head, raw.matching[:-1], own, samples)
            losses["loss_aux"] = torch.stack([*earlier.values()]).sum()
        if raw.denoising:
            known = [
                match.expand(len(raw.denoised.logits), -1, -1) for match in raw.denoising.slots
            ]
            denoised = box_losses(head, raw.denoised, known, samples, raw.denoising.filled)
            losses["loss_denoising"] = torch.stack([*denoised.values()]).sum()
        return losses

    def output_layers(self) -> list[nn.Linear]:
        return [each for each in self.detector.bbox_head.modules() if isinstance(each, nn.Linear)]

    def _decode(self, image: ImageFeatures, samples: SampleList) -> tuple[dict, Denoising | None]:
        """Runs the decoder. Returns the box head's inputs, and any denoising queries in them."""
        decoder_inputs, head_inputs = self.detector.pre_decoder(image.tokens)
        denoising = self._add_denoising(decoder_inputs, samples)
        head_inputs |= self.detector.forward_decoder(
            **decoder_inputs, memory_mask=image.padding, memory_pos=image.position
        )
        return head_inputs, denoising

    def _add_denoising(self, decoder_inputs: dict, samples: SampleList) -> Denoising | None:
        return None

    def _cached(self, cache: FeatureCache, inputs: Tensor, samples: SampleList) -> ImageFeatures:
        """The padded features of a batch, each image encoded alone."""
        shapes = [sample.img_shape for sample in samples]
        images = [each[:, :h, :w] for each, (h, w) in zip(inputs, shapes, strict=True)]
        maps = cache.outputs(images, self._encode_alone)
        height, width = (max(each.shape[axis] for each in maps) for axis in (0, 1))
        tokens = inputs.new_zeros(len(maps), height, width, maps[0].shape[2])
        padding = torch.ones(tokens.shape[:3], dtype=torch.bool, device=inputs.device)
        for index, each in enumerate(maps):
            tokens[index, : each.shape[0], : each.shape[1]] = upload(each, tokens)
            padding[index, : each.shape[0], : each.shape[1]] = False
        position = self.detector.positional_encoding(padding).flatten(2).mT
        return ImageFeatures(tokens.flatten(1, 2), position, padding.flatten(1), (height, width))

    def _encode_alone(self, image: Tensor) -> Tensor:
        """The features [h, w, D] of one unpadded image [3, H, W]."""
        shape = tuple(image.shape[1:])
        sample = DetDataSample(metainfo={"img_shape": shape, "batch_input_shape": shape})
        encoded = self.encode(image[None], [sample])
        return encoded.tokens[0].unflatten(0, encoded.grid)

    def _probabilities(self, logits: Tensor) -> Tensor:
        if self.detector.bbox_head.loss_cls.use_sigmoid:
            return logits.sigmoid()
        return logits.softmax(-1)[..., :-1]


@MODELS.register_module()
class DNDETRAdapter(DETRAdapter):
    """For DN-DETR, whose denoising queries train the detector and never reach the head."""

    detectors = ("DNDETR",)

    def _add_denoising(self, decoder_inputs: dict, samples: SampleList) -> Denoising | None:
        if not self.detector.training:
            return None
        return self.detector.add_denoising(decoder_inputs, samples)


def _to_fp32(layer: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    return output.float()
