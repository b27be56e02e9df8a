"""EGTR's relation head."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.layers import MLP
from mmdet.structures import SampleList
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.egtr.adapter import AttendingQueries
from mmsgg.models.egtr.losses import PairLogits
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries, TrainingStart
from mmsgg.registry import MODELS

UNSEEN_COUNT = 1e-12


class PairNetwork(MLP):
    """Three linear layers over the gated sum of a pair's S sources, each [subject; object]."""

    def __init__(self, embed_dims: int, outputs: int) -> None:
        super().__init__(2 * embed_dims, embed_dims, outputs, num_layers=3)

    def forward(self, subjects: Tensor, objects: Tensor, gates: Tensor) -> Tensor:
        """Gives [B, N, N, outputs] for sources [B, N, S, D] and `gates` [B, N, N, S].

        The first layer is linear, so it is applied to each query before the sum. The sources of
        all pairs, 570 MB an image at full size, are never formed.
        """
        first, second, last = self.layers
        of_subjects, of_objects = first.weight.chunk(2, dim=1)
        hidden = gates @ F.linear(subjects, of_subjects)
        hidden += (gates.transpose(1, 2) @ F.linear(objects, of_objects)).transpose(1, 2)
        hidden += first.bias
        return last(second(hidden.relu_()).relu_()).float()


@MODELS.register_module()
class EGTRHead(RelationHead):
    """Scores every predicate of every ordered pair, and whether the pair is related at all.

    A pair has one source for each decoder layer, the subject's attention query beside the object's
    attention key, and one more from their final states.

    Args:
        num_layers: the number of the detector's decoder layers.
        use_frequency_bias: adds the log count of each training triplet to its predicate's logit.
    """

    frequency_bias: Tensor

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        loss_relation: dict,
        num_layers: int = 6,
        use_frequency_bias: bool = True,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.subjects, self.objects = (
            nn.ModuleList(nn.Linear(embed_dims, embed_dims) for _ in range(num_layers + 1))
            for _ in range(2)
        )
        self.gate = nn.Linear(2 * embed_dims, 1)
        self.classifier = PairNetwork(embed_dims, num_predicates)
        self.connectivity = PairNetwork(embed_dims, 1)
        self.use_frequency_bias = use_frequency_bias
        self.register_buffer(
            "frequency_bias", torch.zeros(num_classes, num_classes, num_predicates)
        )
        self.loss_relation = MODELS.build(loss_relation)

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        if not self.use_frequency_bias:
            return
        counts = torch.zeros(self.frequency_bias.shape)
        triplets = torch.from_numpy(dataset.annotations.triplets()).long()
        counts.index_put_(tuple(triplets.T), torch.ones(()), accumulate=True)
        # As in the authors' code, a pair of classes that was never related has a bias of 0.
        floor = UNSEEN_COUNT / (counts.sum(2, keepdim=True) + UNSEEN_COUNT)
        self.frequency_bias.copy_((counts + floor).log())

    def forward(self, queries: Queries, samples: SampleList) -> PairLogits:
        layers = len(self.subjects) - 1
        if not isinstance(queries, AttendingQueries) or len(queries.attention_keys) != layers:
            raise InputError(
                f"EGTRHead has num_layers={layers}, and needs EGTRAdapter, a detector with as "
                "many decoder layers, and no model.hypotheses"
            )
        subjects = _project(self.subjects, [*queries.attention_queries, queries.features])
        objects = _project(self.objects, [*queries.attention_keys, queries.features])
        of_subjects, of_objects = self.gate.weight[0].chunk(2)
        gates = (subjects @ of_subjects)[:, :, None] + (objects @ of_objects)[:, None]
        sources = subjects, objects, (gates + self.gate.bias).sigmoid()
        labels = queries.probabilities.argmax(-1)
        bias = self.frequency_bias[labels[:, :, None], labels[:, None]]
        return PairLogits(self.classifier(*sources) + bias, self.connectivity(*sources)[..., 0])

    def assign(self, output: PairLogits, costs: list[Tensor], samples: SampleList) -> list[Tensor]:
        output.entity_costs = costs
        return super().assign(output, costs, samples)

    def loss(
        self, output: PairLogits, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        return self.loss_relation(output, matches, samples)

    def candidates(self, output: PairLogits) -> list[Candidates]:
        queries = torch.arange(output.connectivity.shape[1], device=output.connectivity.device)
        pairs = torch.cartesian_prod(queries, queries)
        return [
            Candidates(pairs, logits.flatten(0, 1), related.sigmoid().flatten())
            for logits, related in zip(output.predicates, output.connectivity, strict=True)
        ]


def _project(layers: nn.ModuleList, sources: list[Tensor]) -> Tensor:
    """Puts each of S sources [B, N, D] through its own layer, and stacks them as [B, N, S, D]."""
    return torch.stack([layer(each) for layer, each in zip(layers, sources, strict=True)], 2)
