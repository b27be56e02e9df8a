"""A relation head in which each predicate is a learnt distance between subject and object."""

import torch
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from mmsgg.models import Candidates, Queries, RelationHead
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.losses import shared_count
from mmsgg.registry import MODELS


@MODELS.register_module()
class DistanceHead(RelationHead):
    """Places each entity twice in one space, as a subject and as an object."""

    tasks = ("sgdet", "sgcls", "predcls")

    def __init__(self, hidden_dims: int, loss_weight: float = 1.0, **sizes: int) -> None:
        super().__init__(**sizes)
        self.loss_weight = loss_weight
        self.box = nn.Sequential(nn.Linear(4, self.embed_dims), nn.ReLU())
        self.places = nn.Linear(2 * self.embed_dims, 2 * hidden_dims)
        self.classifier = nn.Linear(hidden_dims, self.num_predicates)
        nn.init.constant_(self.classifier.bias, bias_init_with_prob(0.01))

    def forward(self, queries: Queries, samples: list) -> Tensor:
        """Logits [B, N, N, P]: for each predicate, a weighted sum of the gaps along each axis."""
        boxes = self.box(8 * queries.boxes.detach() - 4)  # Centred, and as large as the features.
        subjects, objects = self.places(torch.cat([queries.features, boxes], -1)).chunk(2, -1)
        return self.classifier((subjects[:, :, None] - objects[:, None]).abs()).float()

    def loss(self, logits: Tensor, matches: list[Tensor], samples: list) -> dict[str, Tensor]:
        targets, weights = torch.zeros_like(logits), torch.ones_like(logits)
        for image, (match, sample) in enumerate(zip(matches, samples, strict=True)):
            # With more entities than queries, some entities have no query.
            truth = sample.gt_relations[(match[sample.gt_relations.pairs] != UNMATCHED).all(1)]
            entries = image, *match[truth.pairs].T, truth.labels
            targets[entries] = 1
            weights[entries] = (~truth.ignored).float()  # Resampling masks some relations.
        total = (weights * sigmoid_focal_loss(logits, targets)).sum()
        count = shared_count((weights * targets).sum(), logits)
        return {"loss_relation": self.loss_weight * total / count}

    def candidates(self, logits: Tensor) -> list[Candidates]:
        queries = torch.arange(logits.shape[1], device=logits.device)
        pairs = torch.cartesian_prod(queries, queries)
        return [Candidates(pairs, each.flatten(0, 1), each.new_ones(len(pairs))) for each in logits]
