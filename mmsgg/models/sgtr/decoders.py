"""One layer of the predicate node decoder, which updates a node's three states."""

from collections.abc import Sequence

from torch import Tensor, nn

from mmsgg.models.sgtr.layers import DecoderLayer
from mmsgg.models.sgtr.lookups import Scene
from mmsgg.registry import MODELS

PARTS = ("subject", "object", "predicate")
Maps = dict[str, list[Tensor]]


@MODELS.register_module()
class StructuralLayer(nn.Module):
    """A branch for each part, and a fusion of the indicators into the predicate (Eq. 5 to 8).

    Args:
        indicator: the lookup of the two indicator branches.
    """

    def __init__(self, embed_dims: int, layer_cfg: dict, indicator: dict) -> None:
        super().__init__()
        lookups = indicator, indicator, {"type": "ImageLookup"}
        self.branches = nn.ModuleList(DecoderLayer(embed_dims, layer_cfg, each) for each in lookups)
        # One matrix on the sum, as in Eq. 7, could not tell the subject from the object.
        self.subject = nn.Linear(embed_dims, embed_dims)
        self.object = nn.Linear(embed_dims, embed_dims, bias=False)

    def forward(
        self,
        states: Sequence[Tensor],
        positions: Tensor,
        scene: Scene,
        anchors: Sequence[Tensor | None],
        maps: Maps,
    ) -> list[Tensor]:
        """Updates the three states.

        Args:
            states: [B, Q, D] for each of PARTS, and `positions` [3, Q, D].
            anchors: [B, Q, 4] for each role, or None.
            maps: takes the cross-attention of the parts that it has a list for.
        """
        subject, object_, predicate = (
            branch(states[i], positions[i], scene, (*anchors, None)[i], maps.get(PARTS[i]))
            for i, branch in enumerate(self.branches)
        )
        return [subject, object_, predicate + (self.subject(subject) + self.object(object_)).relu()]


@MODELS.register_module()
class SharedLayer(nn.Module):
    """One branch on the image, whose state stands for all three parts."""

    def __init__(self, embed_dims: int, layer_cfg: dict) -> None:
        super().__init__()
        self.branch = DecoderLayer(embed_dims, layer_cfg, {"type": "ImageLookup"})

    def forward(
        self,
        states: Sequence[Tensor],
        positions: Tensor,
        scene: Scene,
        anchors: Sequence[Tensor | None],
        maps: Maps,
    ) -> list[Tensor]:
        state, position = sum(states) / 3, positions.sum(0) / 3**0.5
        return 3 * [self.branch(state, position, scene, maps=maps.get("predicate"))]
