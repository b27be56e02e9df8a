"""Segment Anything (Kirillov et al., 2023) from `transformers`, as two ONNX graphs."""

from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from safetensors.torch import load_file
from torch import Tensor, nn

from mmsgg import hub
from mmsgg.export.writing import converted, fold_constants
from mmsgg.extras import import_extra

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Encoder(nn.Module):
    """From uint8 RGB pixels [S, S, 3] to features [1, D, S / 16, S / 16]."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.vision = sam.vision_encoder

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = (pixels.float() - torch.tensor(MEAN)) / torch.tensor(STD)
        return self.vision(inputs.permute(2, 0, 1)[None])[0]


class Decoder(nn.Module):
    """From features and one box's corners [4] in the encoder's pixels, to logits [S / 4, S / 4]."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.prompts, self.masks = sam.prompt_encoder, sam.mask_decoder
        self.register_buffer("positions", sam.get_image_wide_positional_embeddings())

    def forward(self, features: Tensor, box: Tensor) -> Tensor:
        prompts = self.prompts(None, None, box[None, None], None)
        return self.masks(features, self.positions, *prompts, multimask_output=False)[0][0, 0, 0]


def load_sam(repo: str, side: int) -> Any:
    """The model for inputs of `side` pixels. Its tables of positions are resized to fit."""
    transformers = import_extra("transformers", "masks")
    config = transformers.SamConfig.from_json_file(hub.hub_file(repo, "config.json"))
    config.vision_config.image_size = config.prompt_encoder_config.image_size = side
    config.prompt_encoder_config.image_embedding_size = side // config.vision_config.patch_size
    sam = transformers.SamModel._from_config(config, attn_implementation="eager")
    weights, own = load_file(hub.hub_file(repo, hub.WEIGHTS)), sam.state_dict()
    for name, table in weights.items():
        if name.endswith("pos_embed"):
            grid = F.interpolate(table.movedim(3, 1), own[name].shape[1:3], mode="bicubic")
            weights[name] = grid.movedim(1, 3)
        elif ".rel_pos_" in name:
            weights[name] = F.interpolate(table.T[None], len(own[name]), mode="linear")[0].T
    # The file holds this table once, under one of its two names.
    shared = weights["shared_image_embedding.positional_embedding"]
    sam.load_state_dict({"prompt_encoder.shared_embedding.positional_embedding": shared} | weights)
    return sam.eval().requires_grad_(False)


def export_sam(repo: str, side: int, encoder: Path, decoder: Path) -> None:
    """Writes both graphs, the encoder's linear layers in int8."""
    import_extra("onnxscript", "masks")
    sam, pixels = load_sam(repo, side), torch.zeros(side, side, 3, dtype=torch.uint8)
    grid = sam.config.prompt_encoder_config.image_embedding_size
    examples = torch.zeros(1, sam.config.vision_config.output_channels, grid, grid), torch.zeros(4)
    fold_constants(
        converted(Decoder(sam), examples, None, ["features", "box"], ["logits"]), decoder
    )
    fold_constants(converted(Encoder(sam), (pixels,), None, ["pixels"], ["features"]), encoder)
    add_pre_process_metadata(folded := onnx.load(encoder))
    # A reduced range, since AVX2 adds pairs of int8 products in 16 bits.
    quantize_dynamic(folded, encoder, ["MatMul"], per_channel=True, reduce_range=True)
