"""What an adapter must provide."""

from abc import ABC, abstractmethod
from typing import Any

from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.structures import Queries, TrainingStart


class Adapter(ABC):
    """Builds a detector, exposes its queries, and trains it under a matching made outside.

    The model passes `detector` (its config) and `num_classes` to the constructor. An adapter has
    no weights, so those of the detector keep mmdet's names under `detector.`.
    """

    detector: Any
    embed_dims: int
    #: Weights that follow from the config and the data, which a run does not take from `load_from`.
    renewed: tuple[str, ...] = ()

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:  # noqa: B027
        """Tells the adapter what its classes are, once the model knows."""

    def prepare(self, dataset: Any, start: TrainingStart) -> None:  # noqa: B027
        """As `RelationHead.prepare`, and called before it."""

    @abstractmethod
    def queries(self, inputs: Tensor, samples: SampleList) -> Queries:
        """Runs the detector on a padded batch [B, 3, H, W]."""

    @abstractmethod
    def costs(self, queries: Queries, samples: SampleList) -> list[Tensor]:
        """Each image's [L, M, N] matching cost in each of the L supervised layers."""

    @abstractmethod
    def loss(
        self, queries: Queries, costs: list[Tensor], matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        """The entity losses. `matches` holds for the last layer; the others follow `costs`."""

    @abstractmethod
    def overlaps(self, queries: Queries, index: int) -> Tensor:
        """[N, N] the IoU between the queries of image `index`."""

    @abstractmethod
    def locate(
        self,
        queries: Queries,
        index: int,
        entities: InstanceData,
        relations: InstanceData,
        sample: DetDataSample,
    ) -> None:
        """Gives the N entities their place in the original pixels, and sets `pred_instances`
        and `pred_relations` on the sample. It may leave out entities that no relation uses."""

    def output_layers(self) -> list[nn.Linear]:
        """The last decoder layer's class layer, and then any layers of its box network."""
        return []

    def given_cost(
        self, queries: Queries, index: int, sample: DetDataSample, with_labels: bool
    ) -> Tensor:
        """[M, N] the cost of matching the sample's given entities to the queries."""
        raise InputError(f"{type(self).__name__} cannot take given boxes; it supports only sgdet")
