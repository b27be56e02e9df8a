"""Necks that a loss trains, or that pass a loss on to the indicators."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.sgtr.losses import TripletEndLoss
from mmsgg.models.sgtr.necks import Assembler
from mmsgg.models.sgtr.structures import MatchedNodes, PredicateNodes
from mmsgg.models.sgtr.temperature import CosineSoftmax
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS


class SoftAssembler(Assembler):
    """Trains on soft triplets, whose ends are mixtures of the entities (Eq. 26, 27 and 31)."""

    def mixing(self, links: Tensor) -> Tensor:
        """The weights of the entities, from the logarithms [..., N] of one factor."""
        return links.exp()

    def loss(
        self,
        nodes: PredicateNodes,
        entities: Queries,
        matched: MatchedNodes,
        end_loss: TripletEndLoss,
    ) -> dict[str, Tensor]:
        weights = [self.mixing(matched.ends(factor)) for factor in self(nodes, entities)]
        images = matched.truth.images
        true_class = entities.probabilities[images[:, None], :, matched.truth.labels]  # [S, 2, N]
        surprise = -((weights[0] * true_class).sum(-1) + 1e-8).log()
        boxes = end_loss.boxes(weights[-1] @ entities.boxes[images], matched)
        return {"loss_assembly": matched.average(end_loss.class_weight * surprise + boxes)}


@MODELS.register_module()
class UnifiedAssembler(SoftAssembler):
    """SGTR+'s score: a softmax over cosines of embedded classes, times one of embedded boxes.

    Args:
        temperature: the arguments of `CosineSoftmax`.
        centre_boxes: start the box embedding centred on a typical box and four times as steep.
            Otherwise all boxes start with nearly one direction, and classes alone decide.
    """

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        temperature: dict | None = None,
        centre_boxes: bool = False,
    ) -> None:
        super().__init__(embed_dims, num_classes)
        # Without biases, a cosine could not tell a box from its double, nor a confident entity
        # from a doubtful one.
        self.classes = nn.Linear(num_classes, embed_dims)
        self.boxes = nn.Linear(4, embed_dims)
        self.softmax = CosineSoftmax(**temperature or {})
        if centre_boxes:
            with torch.no_grad():
                self.boxes.bias.sub_(self.boxes.weight.mul_(4) @ torch.tensor([0.5, 0.5, 0.3, 0.3]))

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        by_class = self.softmax(self.classes(nodes.classes), self.classes(entities.probabilities))
        by_box = self.softmax(self.boxes(nodes.boxes), self.boxes(entities.boxes))
        return torch.stack([by_class, by_box])

    def loss(
        self,
        nodes: PredicateNodes,
        entities: Queries,
        matched: MatchedNodes,
        end_loss: TripletEndLoss,
    ) -> dict[str, Tensor]:
        return super().loss(nodes, entities, matched, end_loss) | self.softmax.log("tau")


@MODELS.register_module()
class GumbelAssembler(SoftAssembler):
    """In training, draws one entity by the score of `links`, with a straight-through gradient."""

    def __init__(self, embed_dims: int, num_classes: int, links: dict, tau: float = 1.0) -> None:
        super().__init__(embed_dims, num_classes)
        sizes = {"embed_dims": embed_dims, "num_classes": num_classes}
        self.links = MODELS.build(links, default_args=sizes)
        self.tau = tau

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        return self.links(nodes, entities)

    def mixing(self, links: Tensor) -> Tensor:
        return F.gumbel_softmax(links, self.tau, hard=True)


@MODELS.register_module()
class FeatureAssembler(Assembler):
    """HOTR's score: a softmax over the cosines of the indicator's and the entities' states.

    A cross entropy teaches it to point at the query that the true entity is matched to.
    """

    def __init__(
        self, embed_dims: int, num_classes: int, tau: float = 0.05, loss_weight: float = 1.0
    ) -> None:
        super().__init__(embed_dims, num_classes)
        self.pointer = nn.Linear(embed_dims, embed_dims)
        self.softmax = CosineSoftmax(tau, rate=0)
        self.loss_weight = loss_weight

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        return self.softmax(self.pointer(nodes.features), entities.features)[None]

    def loss(
        self,
        nodes: PredicateNodes,
        entities: Queries,
        matched: MatchedNodes,
        end_loss: TripletEndLoss,
    ) -> dict[str, Tensor]:
        links, true = matched.ends(self(nodes, entities)[0]), matched.truth.queries
        losses = F.nll_loss(links.mT, true, ignore_index=UNMATCHED, reduction="none")
        return {"loss_assembly": self.loss_weight * matched.average(losses)}
