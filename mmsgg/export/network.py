"""What an ONNX file computes: everything before the decoder, for one picture of any size.

`flattened` turns a model's results into named tensors, and `proposal` puts them together again.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmsgg.export.tracing import traceable
from mmsgg.models import SceneGraphModel
from mmsgg.models.adapters import mask2former
from mmsgg.models.adapters.mask_losses import MaskOutputs
from mmsgg.models.structures import Candidates, Queries

INPUT = "pixels"
_COMMON = ("probabilities", "boxes", "features", "pairs", "predicate_logits", "pair_weights")


def output_names(model: SceneGraphModel) -> tuple[str, ...]:
    if isinstance(model.adapter, mask2former.Mask2FormerAdapter):
        return (*_COMMON, "mask_embeddings", "mask_features")
    return _COMMON


def _padded_shape(model: SceneGraphModel, height: int, width: int) -> tuple[int, int]:
    step = model.data_preprocessor.pad_size_divisor
    return (height + step - 1) // step * step, (width + step - 1) // step * step


class Network(nn.Module):
    """From resized uint8 RGB pixels [3, H, W] to the tensors of `output_names`."""

    def __init__(self, model: SceneGraphModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        model, (_, height, width) = self.model, pixels.shape
        shape, settings = _padded_shape(model, height, width), model.data_preprocessor
        inputs = pixels.float().flip(0) if settings._channel_conversion else pixels.float()
        if settings._enable_normalize:
            inputs = (inputs - settings.mean) / settings.std
        if settings.pad_size_divisor > 1:
            margins = 0, shape[1] - width, 0, shape[0] - height
            inputs = F.pad(inputs, margins, value=settings.pad_value)
        sample = DetDataSample()
        for name, value in ("img_shape", (height, width)), ("batch_input_shape", shape):
            sample.set_field(value, name, field_type="metainfo")
        with traceable():
            queries, (candidates,) = model.find(inputs[None], [sample])
        return tuple(flattened(model, queries, candidates).values())


def flattened(
    model: SceneGraphModel, queries: Queries, candidates: Candidates
) -> dict[str, Tensor]:
    """One picture's results, by `output_names`."""
    names = output_names(model)
    results = [queries.probabilities[0], queries.boxes[0], queries.features[0]]
    results += [candidates.pairs, candidates.logits, candidates.weights]
    if "mask_features" in names:
        results += [queries.raw.outputs.embeddings[-1, 0], queries.raw.outputs.features[0]]
    return dict(zip(names, results, strict=True))


def proposal(
    model: SceneGraphModel, outputs: Mapping[str, Tensor], pixels: Tensor, sample: DetDataSample
) -> tuple[Queries, int, Candidates, DetDataSample]:
    """The arguments of `model.decode`, from what the network gave for `pixels`."""
    probabilities, boxes, features, *candidates = (outputs[name] for name in _COMMON)
    queries = Queries(features[None], probabilities[None], boxes[None])
    if "mask_features" in outputs:
        embeddings, maps = outputs["mask_embeddings"][None, None], outputs["mask_features"][None]
        shape = _padded_shape(model, *pixels.shape[1:])
        masks = MaskOutputs(torch.empty(0), embeddings, maps, shape)
        queries.raw = mask2former._Raw(masks, [mask2former._coarse_masks(masks, 0, sample)])
    return queries, 0, Candidates(*candidates), sample
