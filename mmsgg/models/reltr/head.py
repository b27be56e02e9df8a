"""RelTR's relation head."""

from dataclasses import replace

import torch
from mmdet.models.layers import MLP, inverse_sigmoid
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.adapters.box_losses import BoxOutputs
from mmsgg.models.layers.attention_maps import on_image
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.reltr.layers import MapEncoder, TripletLayer
from mmsgg.models.reltr.losses import Triplets
from mmsgg.models.structures import Candidates, Queries
from mmsgg.registry import MODELS


@MODELS.register_module()
class RelTRHead(RelationHead):
    """Predicts a fixed set of triplets, each with its own subject and object.

    It has one layer for each of the detector's decoder layers, whose entities that layer reads.

    Args:
        layer_cfg, map_cfg: the arguments of `TripletLayer` and of `MapEncoder`.
        predicates_per_query: how many of its best predicates a query proposes; None for all.
        spare_classes, spare_predicates: outputs after the named ones that no label uses. They are
            never predicted, but share in the softmax. The released models have some.
    """

    gives_attention = True

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        loss_triplets: dict,
        num_queries: int = 200,
        num_layers: int = 6,
        layer_cfg: dict | None = None,
        map_cfg: dict | None = None,
        predicates_per_query: int | None = None,
        spare_classes: int = 0,
        spare_predicates: int = 0,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.predicates_per_query = min(predicates_per_query or num_predicates, num_predicates)
        self.position = nn.Parameter(torch.randn(num_queries, embed_dims))
        self.content = nn.Parameter(torch.randn(2 * num_queries, embed_dims))
        self.roles = nn.Parameter(torch.randn(2, embed_dims))
        self.layers = nn.ModuleList(
            TripletLayer(embed_dims, **layer_cfg or {}) for _ in range(num_layers)
        )
        classes, predicates = num_classes + spare_classes + 1, num_predicates + spare_predicates + 1
        self.class_layers = nn.ModuleList(nn.Linear(embed_dims, classes) for _ in range(2))
        self.box_layers = nn.ModuleList(MLP(embed_dims, embed_dims, 4, 3) for _ in range(2))
        self.map_encoder = MapEncoder(**map_cfg or {})
        self.classifier = MLP(2 * embed_dims + self.map_encoder.out_dims, embed_dims, predicates, 2)
        self.loss_triplets = MODELS.build(loss_triplets)

    def forward(self, queries: Queries, samples: SampleList, attention: bool = False) -> Triplets:
        """The output always has the attention maps, because the predicates are read from them."""
        states, maps = self._decode(queries)
        subjects, objects = states.chunk(2, dim=2)
        predicates = self.classifier(torch.cat([subjects, objects, self.map_encoder(maps)], -1))
        # bf16 has too few bits for box coordinates.
        with torch.autocast(states.device.type, enabled=False):
            logits, boxes = (
                torch.cat([layers[0](subjects), layers[1](objects)], 2)
                for layers in (self.class_layers, self.box_layers)
            )
        ends = BoxOutputs(logits, boxes.sigmoid())
        return Triplets(ends, predicates.float(), states[-1], maps[-1], queries.features.shape[1])

    def _decode(self, queries: Queries) -> tuple[Tensor, Tensor]:
        """The states [L, B, 2T, D] and attention maps [L, B, T, 2, h, w] of every layer in
        training, and of the last layer alone otherwise."""
        if queries.states is None or len(queries.states) != len(self.layers):
            raise InputError(
                f"RelTRHead has num_layers={len(self.layers)}, and needs a box detector with as "
                "many decoder layers, and no model.hypotheses"
            )
        states, kept = self.content.expand(len(queries.features), -1, -1), []
        for layer, entities in zip(self.layers, queries.states, strict=True):
            wanted = self.training or layer is self.layers[-1]
            states, maps = layer(states, self.position, self.roles, queries.image, entities, wanted)
            if wanted:
                kept.append((states.float(), maps))
        all_states, all_maps = zip(*kept, strict=True)
        return torch.stack(all_states), torch.stack(all_maps)

    def loss(
        self, output: Triplets, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        return self.loss_triplets(output, samples)

    def entities(self, queries: Queries, output: Triplets) -> Queries:
        """The triplets' own subjects and objects. The detector's entities only guide them."""
        probabilities = output.ends.logits[-1].softmax(-1)[..., : self.num_classes]
        boxes = output.ends.boxes[-1]
        return replace(
            queries, features=output.features, probabilities=probabilities, boxes=boxes, states=None
        )

    def candidates(self, output: Triplets) -> list[Candidates]:
        # The softmax leaves out "no relation": an unused query shows in its entities' scores.
        scores = output.predicates[-1, ..., :-1].softmax(-1)[..., : self.num_predicates]
        best, columns = scores.topk(self.predicates_per_query)
        logits = inverse_sigmoid(torch.zeros_like(scores).scatter(-1, columns, best), eps=1e-12)
        pairs = torch.arange(len(self.content), device=scores.device).view(2, -1).T
        return [Candidates(pairs, each, each.new_ones(len(each)), pairs[:, 0]) for each in logits]

    def attention_maps(
        self, output: Triplets, index: int, sample: DetDataSample
    ) -> dict[str, Tensor]:
        maps, boxes = output.maps[index].unbind(1), output.ends.boxes[-1, index]
        return {
            role: on_image(each, boxes, sample)
            for role, each in zip(("subject", "object"), maps, strict=True)
        }
