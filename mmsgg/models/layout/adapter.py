"""The adapter for OWL-ViT."""

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.accelerate.onednn import is_traced
from mmsgg.models.adapters.boxes import BoxAdapter, true_corners
from mmsgg.models.adapters.feature_cache import FeatureCache
from mmsgg.models.finite import total_cost
from mmsgg.models.losses import shared_count
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS

HIT_IOU, HIT_SOFTNESS = 0.5, 0.05
SCORE_COST = 0.5  # Against 1 for the IoU.


@MODELS.register_module()
class OwlViTAdapter(BoxAdapter):
    """Every query that overlaps an entity learns its class, not only the matched one.

    A score so estimates the chance that the box counts as a find of that class, which is what
    ranking triplets needs. Duplicates are left to `TopLabels`.

    Args:
        cache_gb: memory in which training keeps the frozen encoder's output.
    """

    renewed = "detector.encoder.names", "detector.trust.totals", "detector.trust.counts"

    def __init__(
        self,
        detector: ConfigDict,
        num_classes: int,
        cache_gb: float = 0.0,
        loss_weight: float = 0.1,
    ) -> None:
        self.detector = MODELS.build(detector, default_args={"num_classes": num_classes})
        self.embed_dims = self.detector.embed_dims
        self.cache = FeatureCache([self.detector.encoder], cache_gb) if cache_gb else None
        self.loss_weight = loss_weight

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        encoder = self.detector.encoder
        size = (encoder.image_size,) * 2
        if any(shape != size for shape in (inputs.shape[2:], *(s.img_shape for s in samples))):
            raise InputError(f"OwlViT needs a Resize with scale={size} and keep_ratio=False")
        if self.cache and torch.is_grad_enabled() and not is_traced():
            cached = self.cache.outputs(inputs, lambda picture: encoder(picture[None])[0])
            encoded = torch.stack(cached).to(inputs.device)
        else:
            encoded = encoder(inputs)
        tokens, corners, own = encoded.tensor_split([encoder.width, encoder.width + 4], -1)
        features, change = self.detector.refiner(tokens, corners, own)
        logits = own + (change if self.detector.training else self.detector.trust() * change)
        return Queries(features, logits.sigmoid(), bbox_xyxy_to_cxcywh(corners), raw=(logits, own))

    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        return [self.given_cost(queries, *each, True)[None] for each in enumerate(samples)]

    @torch.no_grad()
    def given_cost(
        self, queries: Queries, index: int, sample: DetDataSample, with_labels: bool
    ) -> Tensor:
        overlaps, scores = _overlaps(queries, index, sample), queries.probabilities[index].T
        scores = scores[sample.gt_instances.labels] if with_labels else scores.amax(0)
        terms = {"IoU": -overlaps, "class": -SCORE_COST * scores.expand_as(overlaps)}
        return total_cost(terms, sample)

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        logits, own = queries.raw
        best = torch.zeros_like(logits)
        for index, sample in enumerate(samples):
            overlaps = _overlaps(queries, index, sample).T
            labels = sample.gt_instances.labels.expand_as(overlaps)
            best[index].scatter_reduce_(1, labels, overlaps, "amax")
        if self.detector.training:
            self.detector.trust.observe(own, best > HIT_IOU)
        targets = ((best - HIT_IOU) / HIT_SOFTNESS).sigmoid() * (best > 0)
        total = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        return {"loss_cls": self.loss_weight * total / shared_count(len(samples), logits)}

    def output_layers(self) -> list[nn.Linear]:
        return [self.detector.refiner.classes]


def _overlaps(queries: Queries, index: int, sample: DetDataSample) -> Tensor:
    """[M, N] the IoU of each true entity with each query."""
    return bbox_overlaps(true_corners(sample), bbox_cxcywh_to_xyxy(queries.boxes[index]))
