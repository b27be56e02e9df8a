"""The head of a model that trains its detector alone."""

from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.models.heads.base import RelationHead
from mmsgg.models.structures import Candidates, Queries
from mmsgg.registry import MODELS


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
