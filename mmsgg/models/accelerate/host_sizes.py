"""Forms of mmdet's modules that keep sizes as Python numbers.

The stock ones put sizes in tensors on the device, and wait for it each time that they need one.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.layers import CdnQueryGenerator, MSDeformAttnPixelDecoder
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class FusedPixelDecoder(MSDeformAttnPixelDecoder):
    """Mask2Former's pixel decoder, for attention layers that take their shapes as numbers."""

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The mask features and the encoded levels, coarsest first, of the backbone's maps."""
        split = self.num_input_levels - self.num_encoder_levels
        fine, coarse = feats[:split], feats[split:][::-1]
        grids = [(each.shape[2], each.shape[3]) for each in coarse]
        tokens, positions, centres = [], [], []
        for level, (each, grid) in enumerate(zip(coarse, grids, strict=True)):
            code = self.postional_encoding(each.new_zeros(1, *grid, dtype=torch.bool))
            positions.append(code.flatten(2).mT + self.level_encoding.weight[level])
            tokens.append(self.input_convs[level](each).flatten(2).mT)
            steps = ((torch.arange(side, device=each.device) + 0.5) / side for side in grid)
            y, x = torch.meshgrid(*steps, indexing="ij")
            centres.append(torch.stack([x, y], dim=-1).flatten(0, 1))
        memory = self.encoder(
            query=torch.cat(tokens, dim=1),
            query_pos=torch.cat(positions, dim=1),
            key_padding_mask=None,
            spatial_shapes=grids,
            reference_points=torch.cat(centres)[None, :, None].expand(-1, -1, len(grids), -1),
            level_start_index=None,
            valid_ratios=None,
        )
        levels = memory.mT.split([height * width for height, width in grids], dim=2)
        outputs = [level.unflatten(2, grid) for level, grid in zip(levels, grids, strict=True)]
        for level in reversed(range(split)):
            lateral = self.lateral_convs[level](fine[level])
            above = F.interpolate(outputs[-1], lateral.shape[2:], mode="bilinear")
            outputs.append(self.output_convs[level](lateral + above))
        return self.mask_feature(outputs[-1]), outputs[: self.num_outs]


class FusedCdnQueryGenerator(CdnQueryGenerator):
    """DINO's denoising queries. mmdet counts each image's entities on the device."""

    def __call__(self, batch_data_samples: SampleList) -> tuple:
        self.counts = [len(sample.gt_instances) for sample in batch_data_samples]
        return super().__call__(batch_data_samples)

    def collate_dn_queries(self, labels: Tensor, boxes: Tensor, *sizes: Any) -> tuple[Tensor, ...]:
        """Pads queries [2 * groups * E, D] of the batch's E entities to [B, 2 * groups * M, D]."""
        copies = 2 * sizes[-1], sum(self.counts)
        by_entity = (each.unflatten(0, copies).transpose(0, 1) for each in (labels, boxes))
        padded = (pad_sequence(list(each.split(self.counts)), True) for each in by_entity)
        return tuple(each.transpose(1, 2).flatten(1, 2) for each in padded)
