"""Chooses which of a pre-trained detector's queries a model with fewer of them keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.logging import print_log
from torch import Tensor, nn

SMOKE_IMAGES = 2


@dataclass
class SpareQueries:
    """All N' queries of a checkpoint, until training has data to choose among them.

    Queries specialise in classes and places, and their order means nothing. Cutting by position
    loses specialists and keeps queries that never find anything.

    Attributes:
        tables: each embedding of the detector that has a row for each query, with its [N', D].
        preprocessor: the model's data preprocessor.
        num_images: how many training images to judge the queries on.
    """

    tables: dict[nn.Embedding, Tensor]
    preprocessor: nn.Module
    num_images: int

    @torch.no_grad()
    def keep_best(self, adapter: Any, dataset: Any, smoke: bool) -> None:
        """Gives the detector the queries that match the dataset's entities most cheaply."""
        count = min(len(dataset), SMOKE_IMAGES if smoke else self.num_images)
        costs = self._costs(adapter, dataset, np.linspace(0, len(dataset) - 1, count, dtype=int))
        kept = cheapest_columns(costs, next(iter(self.tables)).num_embeddings)
        for embedding, rows in self.tables.items():
            embedding.weight.copy_(rows[kept])
        print_log(
            f"Kept the {len(kept)} of {costs.shape[1]} pre-trained queries that best match the "
            f"{len(costs)} entities of {count} training images",
            "current",
        )

    def _costs(self, adapter: Any, dataset: Any, indices: np.ndarray) -> Tensor:
        """The matching cost [E, N'] between these images' entities and all the queries."""
        own = {embedding: embedding.weight for embedding in self.tables}
        modes = {module: module.training for module in adapter.detector.modules()}
        for embedding, rows in self.tables.items():
            embedding.weight = nn.Parameter(rows.to(embedding.weight))
        adapter.detector.eval()
        costs = []
        for index in indices.tolist():
            inputs, samples = self.preprocessor(pseudo_collate([dataset[index]])).values()
            costs.append(adapter.costs(adapter.queries(inputs, samples), samples)[0][-1])
        for embedding, weight in own.items():
            embedding.weight = weight
        for module, mode in modes.items():
            module.training = mode
        return torch.cat(costs).cpu()


def cheapest_columns(costs: Tensor, count: int) -> list[int]:
    """`count` columns of `costs` [E, N], in order. Each in turn is the one that most lowers the
    sum of every row's least cost, so a copy of a chosen column is worth nothing."""
    least, left = costs.amax(1, keepdim=True), list(range(costs.shape[1]))
    for _ in range(count):
        best = left.pop(int(torch.minimum(costs[:, left], least).sum(0).argmin()))
        least = torch.minimum(costs[:, best, None], least)
    return sorted(set(range(costs.shape[1])) - set(left))
