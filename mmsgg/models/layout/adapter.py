"""The adapter for OWL-ViT."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.words.text import embed
from mmsgg.inference.words.vocabulary import own_rows
from mmsgg.models.accelerate.onednn import is_traced
from mmsgg.models.adapters.base import TrainingAdapter, true_corners
from mmsgg.models.adapters.feature_cache import FeatureCache
from mmsgg.models.layout.owl_vit import Patches
from mmsgg.models.losses import shared_count
from mmsgg.models.structures import Queries, TrainingStart
from mmsgg.models.transfers import upload
from mmsgg.registry import MODELS

POOL = 400  # The best (box, class) pairs of an image, among which training follows NMS.
HIT_IOU, HIT_SOFTNESS = 0.5, 0.05
# The refiner gets none of its usual trust up to the first number of images, and half at the second.
FEW_IMAGES, HALF_TRUST = 50, 250


@MODELS.register_module()
class OwlViTAdapter(TrainingAdapter):
    """Every query that overlaps an entity learns its class, not only the matched one.

    So a score estimates the chance that the box counts as a find of that class, which is what
    ranking triplets needs. Duplicates are left to `TopLabels`.

    Args:
        cache_gb: memory in which training keeps the frozen parts' output.
    """

    renewed = "detector.encoder.names", "detector.trust.totals", "detector.trust.counts"
    open_vocabulary = True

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
        self.classes: tuple[str, ...] = ()

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.classes = vocabulary.entities

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        if self.detector.calibrator:
            beyond = max(len(dataset) - FEW_IMAGES, 0) / (HALF_TRUST - FEW_IMAGES)
            self.detector.calibrator.caution.clamp_(max=1 / (1 + beyond))

    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        """A `vocabulary` on the samples, the same for all, replaces the model's own classes."""
        detector, size = self.detector, (self.detector.encoder.image_size,) * 2
        if any(shape != size for shape in (inputs.shape[2:], *(s.img_shape for s in samples))):
            raise InputError(f"OwlViT needs a Resize with scale={size} and keep_ratio=False")
        names, rows = self._names(samples[0].get("vocabulary") if samples else None)
        if self.cache and rows is None and torch.is_grad_enabled() and not is_traced():
            cached = self.cache.outputs([*inputs], lambda x: torch.cat(self._found(x[None]), 2)[0])
            sizes = [detector.encoder.width, 4, len(names), len(names), 1]
            found = upload(torch.stack(cached), inputs).split(sizes, 2)
        else:
            found = self._found(inputs, names)
        features, corners, own, logits, nameless = found
        if detector.refiner:
            features, change = detector.refine(features, corners, own)
            unknown = detector.unknown()
            if rows is not None:
                change, unknown = (each[..., rows] * (rows >= 0) for each in (change, unknown))
            logits = logits + unknown * (nameless - logits) + change
        boxes = bbox_xyxy_to_cxcywh(corners)
        return Queries(features, logits.sigmoid(), boxes, names=names, raw=(logits, own))

    def _names(self, vocabulary: Vocabulary | None) -> tuple[Tensor, Tensor | None]:
        """The classes' embeddings [C, E] and, unless they are the model's own, their `own_rows`."""
        own = self.detector.encoder.names
        if vocabulary is None or vocabulary.entities == self.classes:
            return own, None
        rows = own_rows(vocabulary.entities, self.classes)
        names = own[on_device := upload(rows, own, torch.long)]
        if len(new := (rows < 0).nonzero()[0]):
            embedded = embed(tuple(vocabulary.entities[index] for index in new))
            names[upload(new, on_device)] = upload(embedded, own)
        return names, on_device

    def _found(self, images: Tensor, names: Tensor | None = None) -> tuple[Tensor, ...]:
        """What the frozen parts make of the best patches: their features and corners, OWL-ViT's
        logits for the model's own classes, the calibrated logits for `names`, and `nameless`."""
        detector, own = self.detector, self.detector.encoder.names
        names = own if names is None else names
        patches: Patches = detector.encoder(images)
        with torch.autocast(images.device.type, enabled=False):
            patches = detector.kept(patches, names)
            features = patches.tokens if detector.refiner else patches.embedded
            logits = patches.logits(own), detector.calibrated(patches, names)
            nameless = detector.nameless(patches)
        return features, patches.corners, *logits, nameless

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        logits, own = queries.raw
        best = torch.zeros_like(logits)
        for index, sample in enumerate(samples):
            corners = bbox_cxcywh_to_xyxy(queries.boxes[index])
            best[index] = best_overlaps(
                corners, true_corners(sample), sample.gt_instances.labels, own.shape[2]
            )
        if self.detector.training:
            self.detector.trust.observe(own, best > HIT_IOU)
        weights = None
        if self.detector.calibrator:  # It has learnt so, and the refiner must not undo that.
            weights = survivors(logits.detach(), bbox_cxcywh_to_xyxy(queries.boxes))
        total = F.binary_cross_entropy_with_logits(
            logits, hit_targets(best), weights, reduction="sum"
        )
        return {"loss_cls": self.loss_weight * total / shared_count(len(samples), logits)}

    def output_layers(self) -> list[nn.Linear]:
        return [self.detector.refiner.classes] if self.detector.refiner else []


def best_overlaps(corners: Tensor, true: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """[N, C] each box's highest IoU with any of the `true` corners [M, 4] of each class."""
    overlaps = bbox_overlaps(corners, true)
    best = corners.new_zeros(len(corners), num_classes)
    return best.scatter_reduce_(1, labels.expand_as(overlaps), overlaps, "amax")


def hit_targets(overlaps: Tensor) -> Tensor:
    """Near 1 where an IoU counts as a hit, and near 0 where it does not."""
    return ((overlaps - HIT_IOU) / HIT_SOFTNESS).sigmoid() * (overlaps > 0)


def survivors(logits: Tensor, corners: Tensor) -> Tensor:
    """[B, N, C] 1 where NMS keeps a pair and 0 where it drops one, and 0.3 outside the pool.

    Users see only the survivors. Counting all would favour large things, which many patches find.
    """
    pool, classes = logits.flatten(1).topk(min(POOL, logits[0].numel())).indices, logits.shape[2]
    boxes, labels = corners.take_along_dim(pool[..., None] // classes, 1), pool % classes
    twins = (bbox_overlaps(boxes, boxes) > 0.5) & (labels[:, :, None] == labels[:, None])
    weights = torch.full_like(logits, 0.3).flatten(1)
    return weights.scatter_(1, pool, (~twins.triu(1).any(1)).float()).view_as(logits)
