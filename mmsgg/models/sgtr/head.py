"""SGTR's head, which generates predicate nodes and links them to the entities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from mmdet.models.layers import MLP
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.layers.attention_maps import on_image
from mmsgg.models.losses import shared_count
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.sgtr.assigner import Proposals
from mmsgg.models.sgtr.layers import PARTS, BoxCode, IndicatorOutput, Maps, PredicateEncoder
from mmsgg.models.sgtr.lookups import EntityLookup, Lookup, Scene
from mmsgg.models.sgtr.necks import own_indicators
from mmsgg.models.sgtr.structures import MatchedNodes, PredicateNodes, TrueTriplets, giou
from mmsgg.models.structures import Candidates, Queries
from mmsgg.models.transfers import upload
from mmsgg.registry import MODELS, TASK_UTILS


@dataclass
class SGTROutput:
    """The predicate `nodes`, the `entities` to link them to, and any first `anchors` [B, 2, Q, 4].

    If asked for, `attention` has the cross-attention of each part that has a branch of its own:
    [L, B, Q, h, w] on the image, or [L, B, Q, N] on the entities.
    """

    nodes: PredicateNodes
    entities: Queries
    anchors: Tensor | None
    attention: dict[str, Tensor]


@MODELS.register_module()
class SGTRHead(RelationHead):
    """SGTR or, with anchors, `RoILookup` and the unified neck, SGTR+.

    Args:
        layer_cfg: the arguments of every `TransformerLayer`.
        queries, anchors, decoder_layer, neck: the parts; `anchors` may be None.
        true_entities: what the node generator reads in place of the detected entities, or None.
        copied_layers: how many of the detector's output layers the indicators start from: 0, 1
            for the class layer, or 4 for the box layers too.
        auxiliary_weight: of the losses of all decoder layers but the last.
        top_k: triplets for each node, in prediction.
        code_boxes: add a code of each entity's box to the features that the decoder reads. The
            authors' code does not, but DN-DETR's features hold only a box's offset.
        centre_layers: of the network that gives a predicate's two centres.
        share_layers: use one fusion and one set of output norms in all decoder layers.
        detach_features: pass no gradient into the detector's image and entity features.
        predicates_per_node: how many of its best predicates a node proposes; None for all.
        pool_predicates: take that many times Q from all nodes together.
        max_pair_overlap: propose no pair whose two boxes have at least this GIoU.
    """

    gives_attention = True

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        layer_cfg: dict,
        queries: dict,
        decoder_layer: dict,
        neck: dict,
        assigner: dict,
        loss_predicate: dict,
        loss_ends: dict,
        anchors: dict | None = None,
        true_entities: dict | None = None,
        num_queries: int = 180,
        num_encoder_layers: int = 3,
        num_decoder_layers: int = 6,
        copied_layers: int = 0,
        centre_weight: float = 1.0,
        auxiliary_weight: float = 0.5,
        top_k: int = 3,
        code_boxes: bool = True,
        centre_layers: int = 3,
        share_layers: bool = False,
        detach_features: bool = False,
        predicates_per_node: int | None = None,
        pool_predicates: bool = False,
        max_pair_overlap: float | None = None,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        if min(num_queries, num_decoder_layers, top_k, centre_layers, predicates_per_node or 1) < 1:
            raise InputError("SGTRHead: its numbers of queries, layers and picks must be positive")

        def build(cfg: dict | None, **sizes: object) -> Any:
            return cfg and MODELS.build(cfg, default_args={"embed_dims": embed_dims, **sizes})

        self.encoder = PredicateEncoder(embed_dims, layer_cfg, num_encoder_layers)
        self.true_entities = build(true_entities, num_classes=num_classes)
        self.box_code: Any = BoxCode(embed_dims) if code_boxes or anchors else None
        self.queries = build(queries, num_queries=num_queries, layer_cfg=layer_cfg)
        self.anchors = build(anchors, num_classes=num_classes, num_queries=num_queries)
        self.positions = nn.Parameter(torch.randn(3, num_queries, embed_dims))
        self.layers = nn.ModuleList(
            build(decoder_layer, layer_cfg=layer_cfg) for _ in range(num_decoder_layers)
        )
        layer: Any
        for layer in self.layers if share_layers else ():
            layer.share_with(self.layers[0])
        self.indicators = nn.ModuleList(
            IndicatorOutput(embed_dims, num_classes, bool(anchors)) for _ in range(2)
        )
        self.loss_predicate, self.loss_ends = MODELS.build(loss_predicate), MODELS.build(loss_ends)
        self.classifier = nn.Linear(embed_dims, num_predicates + self.loss_predicate.extra_outputs)
        nn.init.constant_(self.classifier.bias, self.loss_predicate.initial_bias)
        self.centres = MLP(embed_dims, embed_dims, 4, centre_layers)
        self.neck = build(neck, num_classes=num_classes)
        self.assigner = TASK_UTILS.build(assigner)
        self.copied_layers, self.top_k = copied_layers, top_k
        self.centre_weight, self.auxiliary_weight = centre_weight, auxiliary_weight
        self.code_boxes, self.detach_features = code_boxes, detach_features
        self.predicates_per_node, self.pool_predicates = predicates_per_node, pool_predicates
        self.max_pair_overlap = max_pair_overlap
        self._check_parts()

    def _check_parts(self) -> None:
        lookups = [module for module in self.modules() if isinstance(module, Lookup)]
        if self.anchors is None and any(lookup.needs_anchors for lookup in lookups):
            raise InputError("SGTRHead: RoILookup needs anchors, such as EntityAnchors")
        # Distributed training refuses a weight that nothing uses.
        reads_entities = any(isinstance(each, EntityLookup) for each in lookups)
        if self.code_boxes and self.anchors is None and not reads_entities:
            self.box_code.requires_grad_(False)

    def start_from(self, output_layers: Sequence[nn.Linear]) -> None:
        indicator: Any
        for indicator in self.indicators:
            indicator.copy(output_layers[: self.copied_layers])

    def forward(self, queries: Queries, samples: SampleList, attention: bool = False) -> SGTROutput:
        if queries.image is None:
            raise InputError("SGTRHead needs image features, as the DETR family's adapters give")
        image, features = queries.image, queries.features.float()
        if self.detach_features:
            image, features = replace(image, tokens=image.tokens.detach()), features.detach()
        read = queries = replace(queries, features=features)
        if self.true_entities:
            read = self.true_entities(queries, image, samples)
        features = read.features + self.box_code(read.boxes) if self.code_boxes else read.features
        scene = Scene(self.encoder(image), features, read.boxes)
        states = self.queries(scene, self.positions[2]).float()
        with torch.autocast(states.device.type, enabled=False):
            anchors, states = self.anchors(states, read) if self.anchors else (None, states)
        maps: Maps = {part: [] for part in PARTS if attention}
        pixels = upload([sample.img_shape[1::-1] for sample in samples], queries.boxes)
        nodes = self._decode(states.unbind(1), scene, anchors, maps, pixels)
        drawn = {part: torch.stack(layers) for part, layers in maps.items() if layers}
        return SGTROutput(nodes, queries, anchors, drawn)

    def _decode(
        self,
        states: Sequence[Tensor],
        scene: Scene,
        boxes: Tensor | None,
        maps: Maps,
        pixels: Tensor,
    ) -> PredicateNodes:
        """Runs the decoder. With anchors, each layer's boxes are the next one's anchors."""
        outputs = []
        for layer in self.layers:
            anchors: Sequence[Tensor | None] = (None, None)
            if self.anchors and boxes is not None:
                anchors = boxes.detach().unbind(1)
                states = [*(states[i] + self.box_code(anchors[i]) for i in (0, 1)), states[2]]
            states = layer(states, self.positions, scene, anchors, maps)
            roles = [output(states[i], anchors[i]) for i, output in enumerate(self.indicators)]
            logits, boxes = (torch.stack(both, 1) for both in zip(*roles, strict=True))
            outputs.append((states[2].float(), logits, boxes, torch.stack(states[:2], 1).float()))
        predicates, logits, boxes, features = map(torch.stack, zip(*outputs, strict=True))
        with torch.autocast(predicates.device.type, enabled=False):
            centres = self.centres(predicates).sigmoid().unflatten(-1, (2, 2)).transpose(2, 3)
            predicates = self.classifier(predicates)
        return PredicateNodes(predicates, centres, logits, boxes, features, pixels)

    def loss(
        self, output: SGTROutput, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        nodes, ends = output.nodes, self.loss_ends
        matched = self.match(output, self.true_triplets(samples, matches), samples)
        offsets = (matched.ends(nodes.centres) - matched.truth.centres).abs().sum(-1)
        losses = {
            "loss_predicate": self.loss_predicate(nodes.logits, matched),
            "loss_centres": self.centre_weight * matched.average(offsets),
            "loss_indicator_cls": ends.classes(nodes.class_logits, matched),
            "loss_indicator_box": matched.average(ends.boxes(matched.ends(nodes.boxes), matched)),
        }
        if output.anchors is not None:
            boxes = ends.boxes(output.anchors[matched.truth.images, :, matched.nodes], matched)
            losses["loss_anchors"] = matched.average(boxes * (matched.layers == 0)[:, None])
        return losses | self.neck.loss(nodes, output.entities, matched, ends)

    def true_triplets(self, samples: SampleList, matches: list[Tensor]) -> TrueTriplets:
        return TrueTriplets.of(samples, matches)

    @torch.no_grad()
    def match(self, output: SGTROutput, truth: TrueTriplets, samples: SampleList) -> MatchedNodes:
        """Matches the nodes to the true triplets, separately in each layer."""
        nodes, top_k = output.nodes, self.assigner.top_k
        assembled = (
            self.neck.assemble(nodes, output.entities, top_k) if top_k else own_indicators(nodes)
        )
        probabilities = self.loss_predicate.log_odds(nodes.logits).sigmoid()
        proposals = Proposals(nodes.logits, probabilities, nodes.centres, assembled)
        match = self.assigner.assign(proposals, truth, samples)
        where = (match != UNMATCHED).nonzero(as_tuple=True)
        layers, triplets, matched = upload(torch.stack([*where, match[where]]), truth.images)
        weights = upload([self.auxiliary_weight] * (len(match) - 1) + [1.0], probabilities)
        count = shared_count(self.assigner.count(match), weights)
        return MatchedNodes(layers, matched, truth[triplets], weights, count)

    def entities(self, queries: Queries, output: SGTROutput) -> Queries:
        return self.neck.entities(output.nodes, output.entities)

    def candidates(self, output: SGTROutput) -> list[Candidates]:
        """Node q's k-th triplet is row q * K + k. As in the paper, link scores only pick."""
        nodes = output.nodes.last()
        assembled = self.neck.assemble(nodes, output.entities, self.top_k)
        pairs, top_k = assembled.picks[0].flatten(2).mT, assembled.picks.shape[-1]
        logits = self._best_predicates(self.loss_predicate.log_odds(nodes.logits[0]))
        logits = logits[:, :, None].expand(-1, -1, top_k, -1).flatten(1, 2)
        if self.max_pair_overlap is not None:
            index = pairs[..., None].expand(-1, -1, -1, 4).unbind(2)
            overlaps = self.pair_overlaps(*(assembled.boxes[0].gather(1, end) for end in index))
            logits = logits.masked_fill(overlaps[..., None] >= self.max_pair_overlap, -torch.inf)
        rows = torch.arange(pairs.shape[1], device=pairs.device) // top_k
        weights = torch.ones_like(logits[..., 0])
        return [Candidates(p, z, w, rows) for p, z, w in zip(pairs, logits, weights, strict=True)]

    def _best_predicates(self, logits: Tensor) -> Tensor:
        """Sets the logits [B, Q, P] of the predicates that are not proposed to minus infinity."""
        if not self.predicates_per_node:
            return logits
        nodes, predicates = logits.shape[1:]
        count = min(self.predicates_per_node, predicates) * (nodes if self.pool_predicates else 1)
        rows = logits.flatten(1) if self.pool_predicates else logits
        best, columns = rows.topk(count)
        return torch.full_like(rows, -torch.inf).scatter(-1, columns, best).view_as(logits)

    def pair_overlaps(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """The GIoU [...] of each pair's two boxes [..., 4]."""
        return giou(subjects, objects, aligned=True)

    def attention_maps(
        self, output: SGTROutput, index: int, sample: DetDataSample
    ) -> dict[str, Tensor]:
        boxes = output.entities.boxes[index]
        return {
            part: on_image(layers[-1, index].float(), boxes, sample)
            for part, layers in output.attention.items()
        }
