"""What a relation head must provide."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from mmdet.structures import DetDataSample, SampleList
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmsgg.graph import Vocabulary
from mmsgg.models.assigners import solve_all
from mmsgg.models.structures import Candidates, Queries, TrainingStart
from mmsgg.registry import MODELS


class RelationHead(BaseModule):
    """Turns entity queries into scored pairs.

    The model passes `embed_dims`, `num_classes` and `num_predicates` to the constructor. The
    output of `forward` is the head's own affair: it is only handed back to the other methods.
    """

    #: "sgcls" and "predcls" need a score for any pair of queries that the model picks.
    tasks: tuple[str, ...] = ("sgdet",)
    #: Whether `prepare` learns from the dataset's `extra_labels`.
    reads_extra_labels = False
    #: Whether `forward` takes `attention=True`, and `attention_maps` is written.
    gives_attention = False
    #: Whether it scores the predicates of any `vocabulary` that a sample carries.
    open_vocabulary = False

    def __init__(self, embed_dims: int, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        self.embed_dims = embed_dims
        self.num_classes = num_classes
        self.num_predicates = num_predicates

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Tells the head what its classes and predicates are, once the model knows."""

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        """Offers the training dataset on every rank, before step 1 of a run that is not resumed."""

    def start_from(self, output_layers: Sequence[nn.Linear]) -> None:
        """Offers the detector's class layer and box layers, once they have their first weights."""

    def predicate_classifier(self) -> nn.Linear:
        """The layer that gives the predicate logits, for retraining: the last in `classifier`."""
        layers = self.get_submodule("classifier").modules()
        return [layer for layer in layers if isinstance(layer, nn.Linear)][-1]

    @abstractmethod
    def forward(self, queries: Queries, samples: SampleList) -> Any:
        """Runs the head on a batch."""

    def assign(self, output: Any, costs: list[Tensor], samples: SampleList) -> list[Tensor]:
        """From each image's [M, N] entity cost, each entity's query [M], or UNMATCHED."""
        return solve_all(costs)

    @abstractmethod
    def loss(self, output: Any, matches: list[Tensor], samples: SampleList) -> dict[str, Tensor]:
        """The relation losses, under the matching that the entity losses use too."""

    def entities(self, queries: Queries, output: Any) -> Queries:
        """The entities that the candidates' pairs index."""
        return queries

    def attention_maps(self, output: Any, index: int, sample: DetDataSample) -> dict[str, Tensor]:
        """Where each part of a triplet looks in image `index`: a map [h, w] for each node."""
        raise NotImplementedError

    @abstractmethod
    def candidates(self, output: Any) -> list[Candidates]:
        """Each image's proposed pairs, for the decoder."""


@MODELS.register_module()
class NoRelations(RelationHead):
    """Has no weights and no loss, and proposes no pair."""

    def forward(self, queries: Queries, samples: SampleList) -> Tensor:
        return queries.boxes

    def loss(self, output: Tensor, matches: list[Tensor], samples: SampleList) -> dict[str, Tensor]:
        return {}

    def candidates(self, output: Tensor) -> list[Candidates]:
        logits = output.new_zeros(0, self.num_predicates)
        return len(output) * [Candidates(output.new_zeros(0, 2).long(), logits, logits[:, 0])]
