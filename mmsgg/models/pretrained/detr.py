"""Converts a `transformers` DETR checkpoint into mmdet's DETR."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.hub import hub_file
from mmsgg.models.pretrained.converter import renamed
from mmsgg.models.pretrained.hub import hub_weights
from mmsgg.models.pretrained.loading import carry_classes, load_strictly
from mmsgg.registry import TASK_UTILS

# Applied in order, each to the result of the last.
RENAMES = [
    (r"^model\.", ""),
    (r"^backbone\.conv_encoder\.model\.", "backbone."),
    (r"^input_projection\.", "neck.convs.0.conv."),
    (r"^query_position_embeddings\.", "query_embedding."),
    (r"^decoder\.layernorm\.", "decoder.post_norm."),
    (r"\.self_attn_layer_norm\.", ".norms.0."),
    (r"\.encoder_attn_layer_norm\.", ".norms.1."),
    (r"^(encoder\..*)\.final_layer_norm\.", r"\1.norms.1."),
    (r"^(decoder\..*)\.final_layer_norm\.", r"\1.norms.2."),
    (r"\.self_attn\.", ".self_attn.attn."),
    (r"\.encoder_attn\.", ".cross_attn.attn."),
    (r"\.fc1\.", ".ffn.layers.0.0."),
    (r"\.fc2\.", ".ffn.layers.1."),
    (r"^class_labels_classifier\.", "bbox_head.fc_cls."),
    (r"^bbox_predictor\.layers\.0\.", "bbox_head.reg_ffn.layers.0.0."),
    (r"^bbox_predictor\.layers\.1\.", "bbox_head.reg_ffn.layers.1."),
    (r"^bbox_predictor\.layers\.2\.", "bbox_head.fc_reg."),
]

# COCO numbers 91 classes but labels only 80. The checkpoint names the others too ("hat", "shoe",
# "desk"), and their rows have only ever learnt to stay silent.
COCO_SIZE = 91
COCO_UNLABELLED = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def convert(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same weights under mmdet's names."""
    return join_projections(renamed(weights, RENAMES))


def join_projections(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each attention's `q_proj`, `k_proj` and `v_proj` as PyTorch's one `in_proj`."""
    joined = dict(weights)
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [joined.pop(name.replace(".q_proj.", f".{part}_proj.")) for part in "qkv"]
        joined[name.replace(".q_proj.", ".in_proj_")] = torch.cat(parts)
    return joined


@TASK_UTILS.register_module()
class HubDETR:
    """A trained DETR. Classes keep their weights where it knows their name.

    Args:
        synonyms: from the data's class names to the checkpoint's.
    """

    def __init__(self, repo: str, synonyms: Mapping[str, str] | None = None) -> None:
        self.repo = repo
        self.synonyms = dict(synonyms or {})

    def load_into(self, model: Any) -> None:
        if model.vocabulary is None:
            raise InputError(f"classes carry over from {self.repo} by name: call set_vocabulary")
        weights = convert(hub_weights(self.repo))
        names, known = model.vocabulary.entities, self._trained_classes()
        carry_classes(weights, "bbox_head.fc_cls", names, known, self.synonyms, self.repo)
        load_strictly(model.detector, weights, self.repo)

    def _trained_classes(self) -> dict[str, int]:
        labels = json.loads(hub_file(self.repo, "config.json").read_bytes())["id2label"]
        untrained = COCO_UNLABELLED if len(labels) == COCO_SIZE else set()
        return {name: int(row) for row, name in labels.items() if int(row) not in untrained}
