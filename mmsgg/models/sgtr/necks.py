"""What a graph-assembly neck must provide, and the necks that have no weights."""

import torch
from torch import Tensor, nn

from mmsgg.models.sgtr.losses import TripletEndLoss
from mmsgg.models.sgtr.structures import Assembled, MatchedNodes, PredicateNodes, giou
from mmsgg.models.sgtr.temperature import cosine
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS

MIN_FACTOR = 1e-6


class Assembler(nn.Module):
    """Scores the link from each indicator to each entity.

    The head passes `embed_dims` and `num_classes` to the constructor.
    """

    def __init__(self, embed_dims: int, num_classes: int) -> None:
        super().__init__()

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        """The logarithms [F, L, B, 2, Q, N] of the F factors of the link score.

        Their product would underflow at a low temperature. Differentiable assembling mixes the
        entities' classes by the first factor and their boxes by the last.
        """
        raise NotImplementedError

    @torch.no_grad()
    def assemble(self, nodes: PredicateNodes, entities: Queries, top_k: int) -> Assembled:
        """Keeps each indicator's `top_k` best links."""
        links, picks = self(nodes, entities).sum(0).topk(min(top_k, entities.boxes.shape[1]))
        shape = len(nodes.logits), -1, -1, -1
        return Assembled(
            entities.probabilities.expand(shape), entities.boxes.expand(shape), picks, links
        )

    def entities(self, nodes: PredicateNodes, entities: Queries) -> Queries:
        """The entities that the last layer's picks index."""
        return entities

    def loss(
        self,
        nodes: PredicateNodes,
        entities: Queries,
        matched: MatchedNodes,
        end_loss: TripletEndLoss,
    ) -> dict[str, Tensor]:
        """The neck's own losses, and anything else that it logs."""
        return {}


@MODELS.register_module()
class NoAssembler(Assembler):
    """The 2Q indicators serve as the entities, and the detector's are not used."""

    def assemble(self, nodes: PredicateNodes, entities: Queries, top_k: int) -> Assembled:
        return own_indicators(nodes)

    def entities(self, nodes: PredicateNodes, entities: Queries) -> Queries:
        parts = nodes.features, nodes.classes, nodes.boxes
        features, classes, boxes = (part[-1].flatten(1, 2) for part in parts)
        return Queries(features, classes, boxes)


@torch.no_grad()
def own_indicators(nodes: PredicateNodes) -> Assembled:
    """One triplet for each node, whose ends are its two indicators."""
    layers, images, _, count, _ = nodes.boxes.shape
    picks = torch.arange(2 * count, device=nodes.boxes.device).view(2, count, 1)
    picks = picks.expand(layers, images, -1, -1, -1)
    links = torch.zeros_like(picks, dtype=nodes.boxes.dtype)
    return Assembled(nodes.classes.flatten(2, 3), nodes.boxes.flatten(2, 3), picks, links)


@MODELS.register_module()
class RuleAssembler(Assembler):
    """SGTR's score: (class cosine x entity confidence) ^ `power` x GIoU / (1 + distance).

    The distance is the L1 norm, in pixels, from the entity's centre to the centre that the
    predicate branch gives for that role.

    Args:
        min_factor: a smaller factor counts as this, so that the other factors still rank the
            entities that an indicator does not overlap. With 0, as in the authors' code, they tie.
    """

    def __init__(
        self, embed_dims: int, num_classes: int, power: float = 0.6, min_factor: float = MIN_FACTOR
    ) -> None:
        super().__init__(embed_dims, num_classes)
        self.power, self.min_factor = power, min_factor

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        similarity = _log(cosine(nodes.classes, entities.probabilities), self.min_factor)
        overlap = giou(nodes.boxes, entities.boxes[:, None].expand(*nodes.boxes.shape[:3], -1, -1))
        across, down = _offsets(nodes, entities)
        semantic = self.power * (similarity + _log_confidence(entities, self.min_factor))
        return (semantic + _log(overlap, self.min_factor) - (across + down).log1p())[None]


@MODELS.register_module()
class CentreAssembler(Assembler):
    """AS-Net's score: entity confidence / ((1 + dx)(1 + dy)), between centres in pixels."""

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        across, down = _offsets(nodes, entities)
        return (_log_confidence(entities) - across.log1p() - down.log1p())[None]


def _offsets(nodes: PredicateNodes, entities: Queries) -> list[Tensor]:
    """The pixels [L, B, 2, Q, N] from the predicted centres to the entities', along x and y."""
    return [
        (nodes.centres[..., axis, None] - entities.boxes[:, None, None, :, axis]).abs()
        * nodes.pixels[:, axis, None, None, None]
        for axis in (0, 1)
    ]


def _log_confidence(entities: Queries, minimum: float = MIN_FACTOR) -> Tensor:
    """The logarithm of each entity's best class probability, as [B, 1, 1, N]."""
    return _log(entities.probabilities.amax(-1), minimum)[:, None, None]


def _log(values: Tensor, minimum: float) -> Tensor:
    return values.clamp(min=minimum).log()
