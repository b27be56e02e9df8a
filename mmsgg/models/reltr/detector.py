"""The variant of DETR that RelTR is built on, and its adapter."""

from typing import Any

from mmdet.models import DETR
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmsgg.models.adapters.box_losses import box_losses
from mmsgg.models.adapters.detr import DETRAdapter
from mmsgg.models.assigners import solve_all
from mmsgg.models.losses import shared_count
from mmsgg.models.reltr.losses import Counts
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS


@MODELS.register_module()
class RelTRDetector(DETR):
    """DETR, whose queries start from learnt states and whose decoder has no final norm."""

    def _init_layers(self) -> None:
        super()._init_layers()
        self.query_content = nn.Embedding(self.num_queries, self.embed_dims)
        self.decoder.post_norm = nn.Identity()

    def pre_decoder(self, memory: Tensor) -> tuple[dict, dict]:
        decoder_inputs, head_inputs = super().pre_decoder(memory)
        decoder_inputs["query"] = self.query_content.weight.expand(len(memory), -1, -1)
        return decoder_inputs, head_inputs


@MODELS.register_module()
class RelTRAdapter(DETRAdapter):
    """Divides the entity losses by the same totals as the losses of subjects and objects.

    Args:
        num_triplets: the head's number of queries.
    """

    def __init__(self, detector: ConfigDict, num_classes: int, num_triplets: int, **kwargs: Any):
        super().__init__(detector, num_classes, **kwargs)
        self.num_triplets = num_triplets

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        head, like = self.detector.bbox_head, queries.boxes
        own = [match[:, None] for match in solve_all(costs)]
        losses = box_losses(head, queries.raw.matching, own, samples)
        counts = Counts.of(samples, (like.shape[1], self.num_triplets), head.bg_cls_weight)
        classes = shared_count(counts.entity_weight, like) / shared_count(
            counts.class_divisor, like
        )
        boxes = shared_count(counts.entities, like) / shared_count(counts.box_divisor, like)
        return {
            name: loss * (classes if name == "loss_cls" else boxes) for name, loss in losses.items()
        }
