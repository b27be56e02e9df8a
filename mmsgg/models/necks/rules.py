"""Necks with a fixed link score."""

from torch import Tensor

from mmsgg.models.layers.temperature import cosine
from mmsgg.models.necks.base import Assembler
from mmsgg.models.structures import Queries
from mmsgg.models.triplets import PredicateNodes, giou
from mmsgg.registry import MODELS

# A factor of 0 counts as this, so that the other factors still rank such entities.
LEAST = 1e-6


@MODELS.register_module()
class RuleAssembler(Assembler):
    """SGTR's score: (class cosine x entity confidence) ^ `power` x GIoU / (1 + distance).

    The distance is the L1 norm, in pixels, from the entity's centre to the centre that the
    predicate branch gives for that role.
    """

    def __init__(self, embed_dims: int, num_classes: int, power: float = 0.6) -> None:
        super().__init__(embed_dims, num_classes)
        self.power = power

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        similarity = _log(cosine(nodes.classes, entities.probabilities))
        overlap = giou(nodes.boxes, entities.boxes[:, None].expand(*nodes.boxes.shape[:3], -1, -1))
        across, down = _offsets(nodes, entities)
        semantic = self.power * (similarity + _log_confidence(entities))
        return (semantic + _log(overlap) - (across + down).log1p())[None]


@MODELS.register_module()
class CentreAssembler(Assembler):
    """AS-Net's score: entity confidence / ((1 + dx)(1 + dy)), between centres in pixels."""

    def forward(self, nodes: PredicateNodes, entities: Queries) -> Tensor:
        across, down = _offsets(nodes, entities)
        return (_log_confidence(entities) - across.log1p() - down.log1p())[None]


def _offsets(nodes: PredicateNodes, entities: Queries) -> list[Tensor]:
    """[L, B, 2, Q, N] along x and along y, from the predicted centres to the entities'."""
    return [
        (nodes.centres[..., axis, None] - entities.boxes[:, None, None, :, axis]).abs()
        * nodes.pixels[:, axis, None, None, None]
        for axis in (0, 1)
    ]


def _log_confidence(entities: Queries) -> Tensor:
    """[B, 1, 1, N]."""
    return _log(entities.probabilities.amax(-1))[:, None, None]


def _log(values: Tensor) -> Tensor:
    return values.clamp(min=LEAST).log()
