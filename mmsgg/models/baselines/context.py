"""What Motifs and VCTree share: entity context, a label decoder, edge context, and predicates."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

from mmsgg.models.baselines.frequency import PairCounts, all_pairs
from mmsgg.models.baselines.targets import Examples, examples
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.losses import shared_count
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries, TrainingStart
from mmsgg.registry import TASK_UTILS

BOX_DIMS = 32


@dataclass
class Tree:
    """A binary tree over each of B sets of N entities. A chain is one in which no node forks.

    Attributes:
        order: [B, N] the entities, each after its parent. Padding comes last.
        parents: [B, N] for each place in that order, the place of its parent; N for the root.
        sides: [B, N] for each place, 0 if it is a left child and 1 if a right one.
        present: [B, N] for each place, false for padding.
        scores: [B, N, N] the logits by which a learnt tree was built.
    """

    order: Tensor
    parents: Tensor
    sides: Tensor
    present: Tensor
    scores: Tensor | None = None


@dataclass
class Context:
    """`label_logits` [B, N, C + 1], the decoded `labels` [B, N], and `edges` [B, N, 2 H], each
    entity's edge context as a subject and as an object."""

    entities: Queries
    tree: Tree
    label_logits: Tensor
    labels: Tensor
    edges: Tensor


def take(values: Tensor, places: Tensor) -> Tensor:
    """[B, ..., X] the rows `places` [B, ...] of each set's `values` [B, N, X]."""
    sets = torch.arange(len(values), device=values.device)
    return values[sets.view(-1, *[1] * (places.dim() - 1)), places]


class LabelDecoder(nn.Module):
    """An LSTM that labels each entity from its context and its parent's state and label.

    It corrects the detector's class scores and starts from them, where the papers' decoders start
    from nothing. A class that is certain or ruled out, as in PredCls, stays so.
    """

    def __init__(self, hidden_dims: int, label_dims: int, num_classes: int) -> None:
        super().__init__()
        self.labels = nn.Embedding(num_classes, label_dims)
        self.cell = nn.LSTMCell(hidden_dims + label_dims, hidden_dims)
        self.output = nn.Linear(hidden_dims, num_classes + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, context: Tensor, probabilities: Tensor, parents: Tensor, truth: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Logits [B, N, C + 1] and labels [B, N], for inputs in the tree's order. In training, an
        entity's label is its `truth`, unless that is background."""
        sets, count, classes = probabilities.shape
        background = 1 - probabilities.amax(2, keepdim=True)
        detected = torch.cat([probabilities, background], 2).clamp(min=1e-20).log()
        widths = [self.cell.hidden_size] * 2 + [self.labels.embedding_dim]
        states, logits, labels = context.new_zeros(sets, count + 1, sum(widths)), [], []
        for place, inputs in enumerate(context.unbind(1)):
            hidden, cell, before = take(states, parents[:, place]).split(widths, 1)
            hidden, cell = self.cell(torch.cat([inputs, before], 1), (hidden, cell))
            logits.append(detected[:, place] + self.output(hidden))
            label = logits[-1][:, :classes].argmax(1)
            if truth is not None:
                label = truth[:, place].where(truth[:, place] < classes, label)
            labels.append(label)
            states[:, place] = torch.cat([hidden, cell, self.labels(label)], 1)
        return torch.stack(logits, 1), torch.stack(labels, 1)


class ContextHead(RelationHead):
    """A subclass arranges the entities in a `Tree`, and says how context flows along it.

    Args:
        hypotheses: the same as `model.hypotheses`, so that training sees what prediction will.
        num_pairs: the most pairs that one set of entities trains on.
    """

    tasks = ("sgdet", "sgcls", "predcls")

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        hidden_dims: int = 512,
        label_dims: int = 200,
        entity_layers: int = 1,
        edge_layers: int = 1,
        dropout: float = 0.2,
        frequency_bias: bool = True,
        hypotheses: dict | None = None,
        num_pairs: int = 1024,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.hidden_dims, self.entity_dims = hidden_dims, embed_dims + label_dims + BOX_DIMS
        self.detected_labels = nn.Linear(num_classes, label_dims, bias=False)
        self.decoded_labels = nn.Embedding(num_classes, label_dims)
        self.box = nn.Sequential(nn.Linear(8, BOX_DIMS), nn.ReLU())
        self.dropout = nn.Dropout(dropout)
        self.entity_context = self._encoders(self.entity_dims, entity_layers)
        self.decoder = LabelDecoder(hidden_dims, label_dims, num_classes)
        self.edge_context = self._encoders(embed_dims + label_dims + hidden_dims, edge_layers)
        self.roles = nn.Linear(hidden_dims, 2 * hidden_dims)
        self.geometry = nn.Sequential(
            nn.Linear(GEOMETRY_DIMS, hidden_dims), nn.ReLU(), nn.Linear(hidden_dims, hidden_dims)
        )
        self.classifier = nn.Linear(hidden_dims, num_predicates + 1)
        self.frequency = PairCounts(num_classes, num_predicates) if frequency_bias else None
        self.hypotheses = hypotheses and TASK_UTILS.build(hypotheses)
        self.num_pairs, self.loss_weight = num_pairs, loss_weight
        nn.init.normal_(self.detected_labels.weight)
        # Factors of a product start near 1, or each would take the others' gradient away.
        nn.init.ones_(self.roles.bias)

    def _encoders(self, input_dims: int, layers: int) -> nn.ModuleList:
        widths = [input_dims] + [self.hidden_dims] * (layers - 1)
        return nn.ModuleList(self.encoder(width) for width in widths)

    @abstractmethod
    def encoder(self, input_dims: int) -> nn.Module:
        """A layer from inputs [B, N, input_dims] in a tree's order, and the tree, to [B, N, H]."""

    @abstractmethod
    def arrange(self, inputs: Tensor, boxes: Tensor, present: Tensor) -> Tree:
        """The tree over entities with these `inputs` [B, N, entity_dims]."""

    @abstractmethod
    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """A pair's context [..., H] from that of its two ends."""

    def structure_losses(self, tree: Tree, batch: Examples) -> dict[str, Tensor]:
        """What teaches `arrange`, if it learns."""
        return {}

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        if self.frequency:
            self.frequency.add(dataset.annotations)

    def forward(self, queries: Queries, samples: SampleList) -> Queries | Context:
        """Which entities are read depends on matching, so training computes nothing yet. Nor is
        there anything to compute where no box was given."""
        if (self.training and torch.is_grad_enabled()) or not queries.boxes.shape[1]:
            return queries
        return self._context(queries, torch.ones_like(queries.boxes[..., 0], dtype=torch.bool))

    def _context(self, entities: Queries, present: Tensor, truth: Tensor | None = None) -> Context:
        # Recurrent layers gather rounding errors, and are too small to gain from half precision.
        with torch.autocast(present.device.type, enabled=False):
            features, probabilities = entities.features.float(), entities.probabilities.float()
            boxes = entities.boxes.float()
            # Centred, and about as large as the features.
            places = self.box(torch.cat([boxes, bbox_cxcywh_to_xyxy(boxes)], 2) * 8 - 4)
            inputs = torch.cat([features, self.detected_labels(probabilities), places], 2)
            tree = self.arrange(inputs, boxes, present)

            context = self._encode(self.entity_context, take(inputs, tree.order), tree)
            truth = truth if truth is None else truth.gather(1, tree.order)
            logits, labels = self.decoder(
                context, take(probabilities, tree.order), tree.parents, truth
            )
            parts = take(features, tree.order), self.decoded_labels(labels), context
            edges = self.roles(self._encode(self.edge_context, torch.cat(parts, 2), tree))
        back = tree.order.argsort(1)
        logits, edges = take(logits, back), take(edges, back)
        return Context(entities, tree, logits, labels.gather(1, back), edges)

    def _encode(self, layers: nn.ModuleList, inputs: Tensor, tree: Tree) -> Tensor:
        for layer in layers:
            inputs = layer(self.dropout(inputs), tree)
        return inputs

    def _predicates(self, context: Context, pairs: Tensor, own: Tensor | None = None) -> Tensor:
        """The logits [B, K, P + 1] of `pairs` [B, K, 2]."""
        ends = pairs.unbind(2)
        subjects, objects = map(take, context.edges.chunk(2, 2), ends)
        geometry = pair_geometry(*(take(context.entities.boxes.float(), end) for end in ends))
        logits = self.classifier(self.join(subjects, objects) * self.geometry(geometry))
        if self.frequency:
            logits = logits + self.frequency(*(context.labels.gather(1, end) for end in ends), own)
        return logits

    def loss(self, output: Any, matches: list[Tensor], samples: SampleList) -> dict[str, Tensor]:
        queries = output.entities if isinstance(output, Context) else output
        detections = self.hypotheses(queries) if self.hypotheses else queries
        sizes = self.num_predicates, self.num_pairs
        batch = examples(queries, detections, matches, samples, *sizes, self.training)
        context = self._context(batch.entities, batch.present, batch.labels)
        logits = self._predicates(context, batch.pairs, batch.predicates)
        relation = -(batch.predicates * logits.log_softmax(2)).sum()
        label = F.cross_entropy(context.label_logits.mT, batch.labels, reduction="none")
        losses = {
            "loss_relation": relation / shared_count(batch.predicates[..., :-1].sum(), relation),
            "loss_label": (label * batch.present).sum() / shared_count(batch.present.sum(), label),
            **self.structure_losses(context.tree, batch),
        }
        return {name: self.loss_weight * loss for name, loss in losses.items()}

    def entities(self, queries: Queries, output: Queries | Context) -> Queries:
        if isinstance(output, Queries):
            return queries
        decoded = output.label_logits.softmax(2)[..., :-1]
        return replace(queries, probabilities=decoded * (queries.probabilities > 0))

    def candidates(self, output: Queries | Context) -> list[Candidates]:
        if isinstance(output, Queries):
            return all_pairs(
                output.boxes.new_zeros(len(output.boxes), 0, 0, self.num_predicates + 1)
            )
        sets, count = output.labels.shape
        entities = torch.arange(count, device=output.labels.device)
        pairs = torch.cartesian_prod(entities, entities).expand(sets, -1, -1)
        return all_pairs(self._predicates(output, pairs).unflatten(1, (count, count)))
