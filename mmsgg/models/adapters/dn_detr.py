"""DN-DETR (Li et al., CVPR 2022): DAB-DETR that also learns to repair noised true boxes."""

from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models import DABDETR
from mmdet.models.layers import inverse_sigmoid
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmsgg.models.adapters.box_losses import box_scale
from mmsgg.models.assigners import UNMATCHED
from mmsgg.registry import MODELS


@dataclass
class Denoising:
    """The S denoising queries that stand before the matching ones.

    Attributes:
        slots: each image's [G, M]: the query of each entity in each group, or UNMATCHED.
        filled: [B, S] false where a query only pads its image to the batch's largest.
    """

    slots: list[Tensor]
    filled: Tensor

    @property
    def size(self) -> int:
        return self.filled.shape[1]


@MODELS.register_module()
class DNDETR(DABDETR):
    """DAB-DETR with query denoising, which `DNDETRAdapter` drives.

    Args:
        num_groups: independently noised copies of the true entities.
        label_noise: the chance that a label is drawn anew.
        box_noise: centres move by up to half of this, and sides change by up to this, as a
            fraction of the side.
    """

    def __init__(
        self, num_groups: int = 5, label_noise: float = 0.2, box_noise: float = 0.4, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_groups, self.label_noise, self.box_noise = num_groups, label_noise, box_noise
        # The last row, "unknown", is the content of the matching queries.
        self.label_embedding = nn.Embedding(self.bbox_head.num_classes + 1, self.embed_dims)

    def pre_decoder(self, memory: Tensor) -> tuple[dict, dict]:
        decoder_inputs, head_inputs = super().pre_decoder(memory)
        decoder_inputs["query"] = decoder_inputs["query"] + self.label_embedding.weight[-1]
        return decoder_inputs, head_inputs

    def forward_decoder(
        self,
        query: Tensor,
        query_pos: Tensor,
        memory: Tensor,
        memory_mask: Tensor | None,
        memory_pos: Tensor,
        hidden: Tensor | None = None,
    ) -> dict:
        """As DAB-DETR's, with a self-attention mask `hidden` [B * heads, S + N, S + N]."""
        states, references = self.decoder(
            query=query,
            key=memory,
            query_pos=query_pos,
            key_pos=memory_pos,
            key_padding_mask=memory_mask,
            reg_branches=self.bbox_head.fc_reg,
            self_attn_masks=hidden,
        )
        return {"hidden_states": states, "references": references}

    def add_denoising(self, decoder_inputs: dict, samples: SampleList) -> Denoising:
        """Puts noised true entities before the queries in `decoder_inputs`."""
        labels, boxes, filled = self._truth(samples)
        width = labels.shape[1]
        labels, boxes = self._noised(
            labels.repeat(1, self.num_groups), boxes.repeat(1, self.num_groups, 1)
        )
        filled = filled.repeat(1, self.num_groups)
        for name, extra in ("query", self.label_embedding(labels)), ("query_pos", boxes):
            decoder_inputs[name] = torch.cat([extra, decoder_inputs[name]], dim=1)
        total = decoder_inputs["query"].shape[1]
        decoder_inputs["hidden"] = self._attention_mask(filled, width, total)

        starts = torch.arange(self.num_groups, device=labels.device)[:, None] * width
        entities = [torch.arange(len(s.gt_instances), device=labels.device) for s in samples]
        slots = [torch.where(each < width, starts + each, UNMATCHED) for each in entities]
        return Denoising(slots, filled)

    def _truth(self, samples: SampleList) -> tuple[Tensor, Tensor, Tensor]:
        """Padded labels [B, M], normalised boxes [B, M, 4], and which are real [B, M].

        M is at most the number of queries, so that one crowded image cannot exhaust memory.
        """
        labels, boxes = [], []
        for sample in samples:
            truth = sample.gt_instances
            labels.append(truth.labels[: self.num_queries])
            scale = box_scale(sample.img_shape, truth.bboxes)
            boxes.append(truth.bboxes[: self.num_queries] / scale)
        padded = pad_sequence(labels, batch_first=True, padding_value=-1)
        centres = bbox_xyxy_to_cxcywh(pad_sequence(boxes, batch_first=True))
        return padded.clamp(min=0), centres, padded >= 0

    def _noised(self, labels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Noised labels [B, S], and noised boxes [B, S, 4] as logits."""
        redrawn = torch.rand(labels.shape, device=labels.device) < self.label_noise
        labels = torch.where(
            redrawn, torch.randint_like(labels, self.bbox_head.num_classes), labels
        )
        reach = torch.cat([boxes[..., 2:] / 2, boxes[..., 2:]], dim=-1) * self.box_noise
        return labels, inverse_sigmoid(boxes + (2 * torch.rand_like(boxes) - 1) * reach, eps=1e-3)

    def _attention_mask(self, filled: Tensor, width: int, total: int) -> Tensor:
        """Which keys each query may not see: other groups, which hold the answer, and padding."""
        position = torch.arange(total, device=filled.device)
        noised = position < filled.shape[1]
        group = torch.where(noised, position // max(width, 1), -1)
        padding = nn.functional.pad(~filled, (0, total - filled.shape[1]))
        hidden = ((group[:, None] != group) & noised) | padding[:, None]
        return hidden.repeat_interleave(self.decoder.layers[0].self_attn.num_heads, dim=0)
