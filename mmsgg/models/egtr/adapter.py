"""Exposes the queries and keys of Deformable DETR's self-attention."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.adapters.deformable import DeformableDETRAdapter
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS


@dataclass(kw_only=True)
class AttendingQueries(Queries):
    """Entities with the `attention_queries` and `attention_keys` [L, B, N, D] of each decoder
    layer's self-attention, before they are split into heads and scaled."""

    attention_queries: Tensor
    attention_keys: Tensor


@MODELS.register_module()
class EGTRAdapter(DeformableDETRAdapter):
    """For mmdet's one-stage Deformable DETR under `EGTRHead`.

    Args:
        auxiliary_losses: whether the earlier decoder layers have losses too.
    """

    def __init__(
        self, detector: ConfigDict, num_classes: int, auxiliary_losses: bool = True, **kwargs: Any
    ) -> None:
        if detector.get("as_two_stage"):
            raise InputError("EGTRAdapter needs learnt queries, so as_two_stage must be False")
        super().__init__(detector, num_classes, **kwargs)
        self.auxiliary_losses = auxiliary_losses

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        queries = super().queries(inputs, samples)
        assert queries.states is not None
        if not self.auxiliary_losses:
            queries.raw.matching = queries.raw.matching[-1:]
        # The fused attention keeps nothing, and projecting its input again costs very little.
        position, first = self.detector.query_embedding.weight.chunk(2, dim=1)
        layer_inputs = first.expand_as(queries.features), *queries.states[:-1]
        width, projected = 2 * self.embed_dims, []
        for layer, states in zip(self.detector.decoder.layers, layer_inputs, strict=True):
            weight, bias = layer.self_attn.attn.in_proj_weight, layer.self_attn.attn.in_proj_bias
            projected.append(F.linear(states + position, weight[:width], bias[:width]))
        asking, answering = torch.stack(projected).chunk(2, dim=-1)
        return AttendingQueries(**vars(queries), attention_queries=asking, attention_keys=answering)

    def _probabilities(self, logits: Tensor) -> Tensor:
        # The authors rank triplets by a softmax, although the classes are trained as sigmoids.
        return logits.softmax(-1)
