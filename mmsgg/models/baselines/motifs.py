"""Neural Motifs (Zellers, Yatskar, Thomson and Choi, CVPR 2018)."""

import torch
from torch import Tensor, nn

from mmsgg.models.baselines.context import ContextHead, Tree, take
from mmsgg.registry import MODELS


class BiLSTM(nn.Module):
    """Reads a chain in both directions, with a highway connection around it."""

    def __init__(self, input_dims: int, hidden_dims: int) -> None:
        super().__init__()
        self.onward = nn.LSTM(input_dims, hidden_dims, batch_first=True)
        self.back = nn.LSTM(input_dims, hidden_dims, batch_first=True)
        self.output = nn.Linear(2 * hidden_dims, hidden_dims)
        self.highway = nn.Linear(input_dims, 2 * hidden_dims)

    def forward(self, inputs: Tensor, chain: Tree) -> Tensor:
        # Reversed up to its length, so that padding is read last in both directions.
        places = torch.arange(inputs.shape[1], device=inputs.device)
        mirror = (chain.present.sum(1, keepdim=True) - 1 - places).where(chain.present, places)
        both = self.onward(inputs)[0], take(self.back(take(inputs, mirror))[0], mirror)
        gate, carried = self.highway(inputs).chunk(2, 2)
        return torch.lerp(carried, self.output(torch.cat(both, 2)), gate.sigmoid())


@MODELS.register_module()
class MotifsHead(ContextHead):
    """Passes context along the entities from left to right, and back."""

    def encoder(self, input_dims: int) -> nn.Module:
        return BiLSTM(input_dims, self.hidden_dims)

    def arrange(self, inputs: Tensor, boxes: Tensor, present: Tensor) -> Tree:
        count = boxes.shape[1]
        order = boxes[..., 0].masked_fill(~present, torch.inf).argsort(1)
        before = (torch.arange(count, device=order.device) - 1) % (count + 1)
        return Tree(order, before.expand_as(order), order * 0, present.gather(1, order))

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return subjects * objects
