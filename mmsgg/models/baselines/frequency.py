"""The frequency prior (Zellers et al., CVPR 2018): predicates from the two labels alone."""

from typing import Any

import numpy as np
import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from scipy.sparse import csr_array
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.graph.annotations import Annotations, pair_ids
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries, TrainingStart
from mmsgg.models.transfers import uploading_ahead
from mmsgg.registry import MODELS

MAX_ENTRIES = 50_000_000


class PairCounts(nn.Module):
    """How often training relates a subject's class to an object's by each predicate.

    `counts` is [C, C, P + 1]. Its last column counts the pairs of entities that have no relation.
    """

    counts: Tensor

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        shape = num_classes, num_classes, num_predicates + 1
        if np.prod(shape) > MAX_ENTRIES:
            raise InputError(
                f"the frequency table of {num_classes:,} classes and {num_predicates:,} predicates "
                f"would pass the limit of {MAX_ENTRIES:,} entries; keep fewer with the dataset's "
                "filters top_classes and top_predicates"
            )
        self.register_buffer("counts", torch.zeros(shape))

    def add(self, labels: Annotations) -> None:
        """Counts each ordered pair of distinct entities once, shared among its predicates."""
        table, triplets = labels.relation_table(), labels.triplets()
        distinct = table[:, 1] != table[:, 2]
        pairs, counts = pair_ids(table[distinct]), np.zeros(self.counts.shape)
        np.add.at(counts, tuple(triplets[distinct].T), 1 / np.bincount(pairs)[pairs])
        images, classes = labels.entity_table().T
        present = csr_array((np.ones(len(images)), (images, classes)), (len(labels), len(counts)))
        every = (present.T @ present).toarray() - np.diag(labels.entity_counts())
        counts[..., -1] = (every - counts.sum(2)).clip(0)
        self.counts += torch.from_numpy(counts).to(self.counts)

    def forward(self, subjects: Tensor, objects: Tensor, own: Tensor | None = None) -> Tensor:
        """The log probabilities [..., P + 1] for labels [...] that broadcast.

        One more pair is added to each count, spread as the two classes' own predicates are, so
        that a rare or unseen pair of classes gets a sensible answer.

        Args:
            own: [..., P + 1] the training pairs' own shares, which are left out. A network would
                otherwise find the answer in the table, and learn too little.
        """
        overall = _smoothed(self.counts.sum((0, 1)), 1 / self.counts.shape[2])
        as_subject, as_object = (_smoothed(self.counts.sum(axis), overall) for axis in (1, 0))
        counts = self.counts[subjects, objects]
        if own is not None:
            counts = (counts - own).clamp(min=0)
        return _smoothed(counts, (as_subject[subjects] + as_object[objects]) / 2).log()


def _smoothed(counts: Tensor, fallback: Tensor | float) -> Tensor:
    return (counts + fallback) / (counts.sum(-1, keepdim=True) + 1)


def all_pairs(logits: Tensor, weights: Tensor | None = None) -> list[Candidates]:
    """The candidates for softmax `logits` [B, N, N, P + 1], whose last class is "no relation"."""
    entities = torch.arange(logits.shape[1], device=logits.device)
    pairs = torch.cartesian_prod(entities, entities)
    log_chances = logits.log_softmax(3)[..., :-1].flatten(1, 2)
    # The decoder reads each predicate through a sigmoid.
    odds = log_chances - torch.log1p(-log_chances.exp().clamp(max=1 - 1e-6))
    weights = torch.ones_like(odds[..., 0]) if weights is None else weights.flatten(1)
    return [Candidates(pairs, *each) for each in zip(odds, weights, strict=True)]


@MODELS.register_module()
class FrequencyHead(RelationHead):
    """Predicts what training most often said of two classes. It has no weights and no loss.

    Args:
        overlapping: relate only entities whose boxes overlap, as the paper's Freq+Overlap does.
    """

    tasks = ("sgdet", "sgcls", "predcls")

    def __init__(
        self, embed_dims: int, num_classes: int, num_predicates: int, overlapping: bool = False
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.frequency = PairCounts(num_classes, num_predicates)
        self.overlapping = overlapping

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        self.frequency.add(dataset.annotations)

    def forward(self, queries: Queries, samples: SampleList) -> Queries:
        return queries

    def loss(
        self, output: Queries, matches: list[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        return {}

    def candidates(self, output: Queries) -> list[Candidates]:
        labels = output.probabilities.argmax(2)
        corners = bbox_cxcywh_to_xyxy(output.boxes)
        with uploading_ahead(corners):
            weights = (bbox_overlaps(corners, corners) > 0).float() if self.overlapping else None
        return all_pairs(self.frequency(labels[:, :, None], labels[:, None]), weights)
