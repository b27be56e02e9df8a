"""What an adapter must provide: `Adapter` for prediction, and `TrainingAdapter` to train too."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.boxes import SCORE_COST
from mmsgg.inference.panoptic import PanopticRule
from mmsgg.models.adapters.box_losses import box_scale
from mmsgg.models.finite import total_cost
from mmsgg.models.structures import Queries, TrainingStart
from mmsgg.registry import MODELS


class Adapter(ABC):
    """Builds a detector and exposes its queries. That is enough for a detector that stays frozen:
    a relation head then learns on the queries that best overlap the true entities.

    The model passes `detector` (its config) and `num_classes` to the constructor. An adapter has
    no weights, so those of the detector keep mmdet's names under `detector.`.
    """

    detector: Any
    embed_dims: int
    #: The stock detectors that it serves, for a clear error with any other. It is not inherited.
    detectors: tuple[str, ...] = ()
    #: Weights that follow from the config and the data, which a run does not take from `load_from`.
    renewed: tuple[str, ...] = ()
    #: Whether its queries have `masks`. Such a model takes no given boxes.
    gives_masks = False
    #: Whether it scores the classes of any `vocabulary` that a sample carries.
    open_vocabulary = False
    panoptic = PanopticRule()

    @property
    def num_queries(self) -> int:
        return self.detector.num_queries

    @abstractmethod
    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        """Runs the detector on a padded batch [B, 3, H, W]."""

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:  # noqa: B027
        """Tells the adapter what its classes are, once the model knows."""

    def prepare(self, dataset: Any, start: TrainingStart) -> None:  # noqa: B027
        """As `RelationHead.prepare`, and called before it."""

    def output_layers(self) -> list[nn.Linear]:
        """The last decoder layer's class layer, and then any layers of its box network."""
        return []

    @torch.no_grad()
    def given_cost(
        self, queries: Queries, index: int, sample: DetDataSample, with_labels: bool
    ) -> Tensor:
        """The cost [M, N] of matching the sample's entities to the queries of image `index`."""
        overlaps = bbox_overlaps(true_corners(sample), bbox_cxcywh_to_xyxy(queries.boxes[index]))
        scores = queries.probabilities[index].T
        scores = scores[sample.gt_instances.labels] if with_labels else scores.amax(0)
        terms = {"IoU": -overlaps, "class": -SCORE_COST * scores.expand_as(overlaps)}
        return total_cost(terms, sample)

    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        """Each image's [L, M, N] matching cost in each of the L supervised layers."""
        return [self.given_cost(queries, *each, True)[None] for each in enumerate(samples)]

    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        """No entity losses. A detector that learnt from relations alone would lose its boxes."""
        if any(weight.requires_grad for weight in self.detector.parameters()):
            raise InputError(f"{type(self).__name__} has no loss: add 'detector' to model.frozen")
        return {}


class TrainingAdapter(Adapter):
    """Trains its detector too, under a matching that is made outside."""

    @abstractmethod
    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        """The entity losses. `matches` holds for the last layer; the others follow `costs`."""


def check_adapter(adapter: dict | None, detector: dict) -> None:
    """Refuses a config that has no adapter, or a stock detector that its adapter cannot run."""
    name = str(detector.get("type")).removeprefix("mmdet.")
    served = {key: vars(kind).get("detectors", ()) for key, kind in MODELS.module_dict.items()}
    if adapter:
        declared = served.get(adapter.get("type", ""))
        is_stock = MODELS.parent is not None and name in MODELS.parent.module_dict
        if not (is_stock and declared) or name in declared:
            return
    fault = f"{adapter['type']} cannot run {name}" if adapter else "model.adapter is missing"
    if fitting := next((key for key, names in served.items() if name in names), None):
        raise InputError(f"{fault}: set model.adapter.type={fitting}")
    raise InputError(
        f"{fault}, and {name} has no adapter yet: docs/new-detector.md shows how to write one"
    )


def true_corners(sample: DetDataSample) -> Tensor:
    """The corners [M, 4] of the sample's entities, as fractions of the image."""
    corners = sample.gt_instances.bboxes
    return corners / box_scale(sample.img_shape, corners)
