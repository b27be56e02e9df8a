"""The upper-bound analysis, in which the predicate nodes are decoded from the true entities."""

import torch
import torch.nn.functional as F
from mmdet.structures import SampleList
from torch import nn

from mmsgg.errors import InputError
from mmsgg.models.sgtr.roi import roi_matrices
from mmsgg.models.sgtr.structures import true_boxes
from mmsgg.models.structures import ImageFeatures, Queries
from mmsgg.registry import MODELS


@MODELS.register_module()
class TrueEntities(nn.Module):
    """Stands in for the N queries: true boxes and classes, with features pooled from the image.

    Only the node generator sees them. The nodes are still linked to the detected entities.
    """

    def __init__(self, embed_dims: int, num_classes: int, size: int = 7) -> None:
        super().__init__()
        self.num_classes, self.size = num_classes, size
        self.classes = nn.Embedding(num_classes + 1, embed_dims)  # The last fills unused slots.

    def forward(self, queries: Queries, image: ImageFeatures, samples: SampleList) -> Queries:
        boxes = torch.zeros_like(queries.boxes)
        labels = torch.full_like(boxes[..., 0], self.num_classes, dtype=torch.long)
        for index, sample in enumerate(samples):
            if "gt_instances" not in sample:
                raise InputError("this model reads the true entities, so it needs annotations")
            count = min(len(sample.gt_instances), boxes.shape[1])
            boxes[index, :count] = true_boxes(sample)[:count]
            labels[index, :count] = sample.gt_instances.labels[:count]
        rows, columns = (each.mean(2) for each in roi_matrices(boxes, image, self.size))
        pooled = (rows[..., None] * columns[..., None, :]).flatten(2) @ image.tokens
        classes = F.one_hot(labels, self.num_classes + 1)[..., :-1].float()
        return Queries(pooled + self.classes(labels), classes, boxes)
