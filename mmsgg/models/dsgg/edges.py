"""The true relations of a batch, as the edges of one graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.models.transfers import upload


@dataclass
class Edges:
    """R edges. Unwanted ones are masked and not removed, which would make a GPU's host wait.

    Attributes:
        images: [R] the image of each edge.
        ends: [R, 2] its subject and object, with entities numbered through the whole batch.
        predicates: [R].
        ignored: [R] true where resampling has masked it.
    """

    images: Tensor
    ends: Tensor
    predicates: Tensor
    ignored: Tensor

    @classmethod
    def of(cls, samples: SampleList) -> Self:
        """Joins the samples' `gt_relations`."""
        relations = [sample.gt_relations for sample in samples]
        pairs, predicates, ignored = (
            torch.cat([each.get(field) for each in relations])
            for field in ("pairs", "labels", "ignored")
        )
        images = np.repeat(np.arange(len(samples)), [len(each) for each in relations])
        starts = np.cumsum([0, *(len(sample.gt_instances) for sample in samples)])[images]
        images, starts = upload(np.stack([images, starts]), pairs)
        return cls(images, pairs + starts[:, None], predicates, ignored)

    def distinct(self, among: Tensor | None = None) -> Tensor:
        """A mask [R] of one copy of each edge `among` [R], without self-relations."""
        subjects, objects = self.ends.unbind(1)
        wanted = subjects != objects if among is None else among & (subjects != objects)
        keys = (subjects << 40 | objects << 20 | self.predicates).masked_fill(~wanted, -1)
        keys, order = keys.sort()
        is_first = keys.diff(prepend=keys.new_full((1,), -1)) != 0
        return is_first.scatter(0, order, is_first)
