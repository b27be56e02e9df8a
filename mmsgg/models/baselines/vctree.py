"""VCTree (Tang, Zhang, Wu, Luo and Liu, CVPR 2019)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmsgg.models.baselines.context import ContextHead, Tree, take
from mmsgg.models.baselines.targets import Examples
from mmsgg.models.layers.geometry import GEOMETRY_DIMS, pair_geometry
from mmsgg.models.losses import shared_count
from mmsgg.registry import MODELS

SCORE_DIMS = 64


@torch.no_grad()
def spanning_tree(scores: Tensor, present: Tensor) -> Tree:
    """The maximum spanning tree of symmetric `scores` [B, N, N] from 0 to 1, made binary.

    Prim's algorithm starts from the entity with the highest total score. It meets a node's
    children best first: the first becomes its left child, and each later one the right child of
    the sibling before it.
    """
    sets, count = present.shape
    scores = scores * present[:, None] * (1 - torch.eye(count, device=scores.device))
    # For each entity: how good its best link into the tree is, and the place that it leads to.
    gain, link = scores.sum(2), torch.full_like(present, count, dtype=torch.long)
    # For each place: the place of its latest child, or -1.
    youngest = link.new_full((sets, count + 1), -1)
    placed, steps = torch.zeros_like(present), []
    for place in range(count):
        entity = gain.masked_fill(~present, -1).masked_fill(placed, -2).argmax(1, keepdim=True)
        parent = link.gather(1, entity)
        sibling = youngest.gather(1, parent)
        steps.append(
            torch.cat([entity, parent.where(sibling < 0, sibling), (sibling >= 0).long()], 1)
        )
        youngest, placed = youngest.scatter(1, parent, place), placed.scatter(1, entity, True)
        offered = take(scores, entity[:, 0])
        better = offered > gain if place else torch.ones_like(present)
        gain, link = offered.where(better, gain), link.masked_fill(better, place)
    order, parents, sides = torch.stack(steps, 1).unbind(2)
    return Tree(order, parents, sides, present.gather(1, order))


class BiTreeLSTM(nn.Module):
    """A binary Tree-LSTM (Tai et al., 2015) from the leaves up, and an LSTM from the root down."""

    def __init__(self, input_dims: int, hidden_dims: int) -> None:
        super().__init__()
        self.width = hidden_dims
        # Five gates upwards, with one to forget each child, and four downwards.
        self.gates = nn.Linear(input_dims, 9 * hidden_dims)
        self.from_children = nn.Linear(2 * hidden_dims, 5 * hidden_dims, bias=False)
        self.from_parent = nn.Linear(hidden_dims, 4 * hidden_dims, bias=False)
        self.output = nn.Linear(2 * hidden_dims, hidden_dims)

    def forward(self, inputs: Tensor, tree: Tree) -> Tensor:
        up, down = self.gates(inputs).split([5 * self.width, 4 * self.width], 2)
        return self.output(torch.cat([self._upwards(up, tree), self._downwards(down, tree)], 2))

    def _upwards(self, gates: Tensor, tree: Tree) -> Tensor:
        sets, count = tree.order.shape
        # Each node hands its state to one of its parent's two slots. Padding's goes to the root's.
        slots = (2 * tree.parents + tree.sides).masked_fill(~tree.present, 2 * count)
        children, outputs = gates.new_zeros(sets, 2 * count + 2, 2 * self.width), []
        for place, own in reversed(list(enumerate(gates.unbind(1)))):
            hidden, cells = children[:, 2 * place : 2 * place + 2].chunk(2, 2)
            state = _lstm_step(own + self.from_children(hidden.flatten(1)), cells)
            slot = slots[:, place, None, None].expand(-1, 1, state.shape[1])
            children = children.scatter(1, slot, state[:, None])
            outputs.append(state[:, : self.width])
        return torch.stack(outputs[::-1], 1)

    def _downwards(self, gates: Tensor, tree: Tree) -> Tensor:
        sets, count = tree.order.shape
        states = gates.new_zeros(sets, count + 1, 2 * self.width)
        for place, own in enumerate(gates.unbind(1)):
            hidden, cell = take(states, tree.parents[:, place]).chunk(2, 1)
            states[:, place] = _lstm_step(own + self.from_parent(hidden), cell[:, None])
        return states[:, :count, : self.width]


def _lstm_step(gates: Tensor, cells: Tensor) -> Tensor:
    """The hidden state and the cell, joined as [B, 2 H], from `gates` [B, (3 + K) H] and the
    `cells` [B, K, H] of K neighbours."""
    update, gates = gates[:, : cells.shape[2]], gates[:, cells.shape[2] :]
    opened = gates.sigmoid().unflatten(1, (-1, cells.shape[2]))
    cell = opened[:, 0] * update.tanh() + (opened[:, 2:] * cells).sum(1)
    return torch.cat([opened[:, 1] * cell.tanh(), cell], 1)


@MODELS.register_module()
class VCTreeHead(ContextHead):
    """Passes context along a tree that links the entities most likely to be related."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.score_roles = nn.Linear(self.entity_dims, 2 * SCORE_DIMS)
        self.score_geometry = nn.Linear(GEOMETRY_DIMS, SCORE_DIMS, bias=False)
        self.score = nn.Linear(SCORE_DIMS, 1)

    def encoder(self, input_dims: int) -> nn.Module:
        return BiTreeLSTM(input_dims, self.hidden_dims)

    def arrange(self, inputs: Tensor, boxes: Tensor, present: Tensor) -> Tree:
        first, second = self.score_roles(inputs).chunk(2, 2)
        geometry = self.score_geometry(pair_geometry(boxes[:, :, None], boxes[:, None]))
        logits = self.score((first[:, :, None] + second[:, None] + geometry).relu())[..., 0]
        logits = (logits + logits.mT) / 2
        tree = spanning_tree(logits.sigmoid(), present)
        tree.scores = logits
        return tree

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return (subjects + objects).relu()

    def structure_losses(self, tree: Tree, batch: Examples) -> dict[str, Tensor]:
        assert tree.scores is not None
        linked = (batch.related | batch.related.mT).float()
        counted = (batch.present[:, :, None] & batch.present[:, None]).float().triu(1)
        total = F.binary_cross_entropy_with_logits(tree.scores, linked, counted, reduction="sum")
        return {"loss_tree": total / shared_count(counted.sum(), total)}
