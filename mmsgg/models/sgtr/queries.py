"""The predicate nodes' first states: [B, 3, Q, D] for the subject, the object and the predicate."""

import torch
from torch import Tensor, nn

from mmsgg.models.sgtr.layers import DecoderLayer
from mmsgg.models.sgtr.lookups import Scene
from mmsgg.registry import MODELS


@MODELS.register_module()
class EntityAwareQueries(nn.Module):
    """Learnt queries attend to the entities, and each is split into three (Eq. 2 to 4)."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(num_queries, embed_dims))
        self.layer = DecoderLayer(embed_dims, layer_cfg, {"type": "EntityLookup"})
        self.split = nn.Linear(embed_dims, 3 * embed_dims)

    def forward(self, scene: Scene) -> Tensor:
        queries = self.queries.expand(scene.entities.shape[0], -1, -1)
        states = self.layer(queries, queries, scene)
        return self.split(states.relu()).unflatten(-1, (3, -1)).transpose(1, 2)


@MODELS.register_module()
class HolisticQueries(nn.Module):
    """One learnt vector for all three parts of a node, whatever the scene holds."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(num_queries, embed_dims))

    def forward(self, scene: Scene) -> Tensor:
        return self.queries.expand(scene.entities.shape[0], 3, -1, -1)


@MODELS.register_module()
class BlankQueries(nn.Module):
    """Zeros, for `PairAnchors`: random states would drown the entities' features that it adds."""

    def __init__(self, embed_dims: int, num_queries: int, layer_cfg: dict) -> None:
        super().__init__()
        self.shape = 3, num_queries, embed_dims

    def forward(self, scene: Scene) -> Tensor:
        return scene.entities.new_zeros(scene.entities.shape[0], *self.shape)
