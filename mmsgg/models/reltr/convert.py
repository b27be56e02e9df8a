"""Reads the checkpoints that RelTR's authors released."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.pretrained.converter import Converter, Release, renamed
from mmsgg.registry import TASK_UTILS

# Each class or predicate layer has one row that no label uses, and then the background's. It is
# the first row for Visual Genome, whose labels start at 1, and the last for Open Images.
OPEN_IMAGES_CLASSES = 288
# Options of the authors' code that change the outputs but no tensor's shape.
RELEASED_OPTIONS = {"dilation": False, "nheads": 8}

_LAYER = r"^transformer\.decoder\.layers\.(\d+)\."
_ENTITY_PARTS = {
    "self_attn": "self_attn.attn",
    "norm2": "norms.0",
    "cross_attn": "cross_attn.attn",
    "norm1": "norms.1",
    "linear1": "ffn.layers.0.0",
    "linear2": "ffn.layers.1",
    "norm3": "norms.2",
}
_ROLE_PARTS = {
    "cross_attn_{}": "visual.attn",
    "norm1_{}": "visual.norm",
    "cross_{}_entity": "entity.attn",
    "norm2_{}": "entity.norm",
    "linear1_{}": "ffn.layers.0.0",
    "linear2_{}": "ffn.layers.1",
    "norm3_{}": "norm",
}
_ROLES = tuple(enumerate(("sub", "obj")))
RENAMES = [
    (r"^backbone\.0\.body\.", "detector.backbone."),
    (r"^input_proj\.", "detector.neck.convs.0.conv."),
    (r"^transformer\.encoder\.", "detector.encoder."),
    (r"^(detector\.encoder\..*\.self_attn)\.", r"\1.attn."),
    (r"\.linear1\.", ".ffn.layers.0.0."),
    (r"\.linear2\.", ".ffn.layers.1."),
    (r"\.norm1\.", ".norms.0."),
    (r"\.norm2\.", ".norms.1."),
    *(
        (rf"{_LAYER}{theirs}_entity\.", rf"detector.decoder.layers.\1.{ours}.")
        for theirs, ours in _ENTITY_PARTS.items()
    ),
    (r"^entity_class_embed\.", "detector.bbox_head.fc_cls."),
    (r"^entity_bbox_embed\.layers\.0\.", "detector.bbox_head.reg_ffn.layers.0.0."),
    (r"^entity_bbox_embed\.layers\.1\.", "detector.bbox_head.reg_ffn.layers.1."),
    (r"^entity_bbox_embed\.layers\.2\.", "detector.bbox_head.fc_reg."),
    (rf"{_LAYER}self_attn_so\.", r"relation_head.layers.\1.coupled.attn."),
    (rf"{_LAYER}norm2_so\.", r"relation_head.layers.\1.coupled.norm."),
    *(
        (rf"{_LAYER}{theirs.format(role)}\.", rf"relation_head.layers.\1.branches.{index}.{ours}.")
        for index, role in _ROLES
        for theirs, ours in _ROLE_PARTS.items()
    ),
    *((rf"^{role}_class_embed\.", f"relation_head.class_layers.{i}.") for i, role in _ROLES),
    *((rf"^{role}_bbox_embed\.", f"relation_head.box_layers.{i}.") for i, role in _ROLES),
    # Their first layer is the resizing, which has no weights.
    *(
        (rf"^so_mask_conv\.{i + 1}\.", f"relation_head.map_encoder.convs.{i}.")
        for i in (0, 2, 4, 6)
    ),
    (r"^so_mask_fc\.", "relation_head.map_encoder.fcs."),
    (r"^rel_class_embed\.", "relation_head.classifier."),
    (r"^so_embed\.weight$", "relation_head.roles"),
]


@TASK_UTILS.register_module()
class RelTRConverter(Converter):
    """For checkpoint0149.pth and checkpoint0149_oi.pth."""

    title = "RelTR"

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int] | None:
        classes = weights.get("sub_class_embed.bias")
        predicates = weights.get("rel_class_embed.layers.1.bias")
        if "so_embed.weight" not in weights or classes is None or predicates is None:
            return None
        return len(classes) - 2, len(predicates) - 2

    def settings(self, release: Release) -> dict[str, Any]:
        for name, released in RELEASED_OPTIONS.items():
            if (value := getattr(release.content.get("args"), name, released)) != released:
                raise InputError(
                    f"{release.name} was trained with {name}={value}; only {released} converts"
                )
        return {}

    def names(self, release: Release) -> tuple[Vocabulary, list[int]]:
        vocabulary, counts = super().names(release)
        if self.vocabulary != "oiv6" or not self._is_open_images(release):
            return vocabulary, counts
        print_log(
            f"{release.name} has {OPEN_IMAGES_CLASSES} of Open Images' classes and does not say "
            "which, so they are numbered. To name them, pass --data with the folder of RelTR's "
            "Open Images annotations.",
            "current",
            logging.WARNING,
        )
        numbered = tuple(f"class {number}" for number in range(OPEN_IMAGES_CLASSES))
        return Vocabulary(numbered, vocabulary.predicates), counts

    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        weights = renamed(release.weights, RENAMES)
        position, content = weights.pop("entity_embed.weight").chunk(2, dim=1)
        weights["detector.query_embedding.weight"] = position
        weights["detector.query_content.weight"] = content
        position, *contents = weights.pop("triplet_embed.weight").chunk(3, dim=1)
        weights["relation_head.position"] = position
        weights["relation_head.content"] = torch.cat(contents)

        # The unused row stays wherever the authors' softmax includes it.
        open_images = self._is_open_images(release)
        for layer, keeps_spare in (
            ("detector.bbox_head.fc_cls", False),
            ("relation_head.class_layers.0", True),
            ("relation_head.class_layers.1", True),
            ("relation_head.classifier.layers.1", open_images),
        ):
            for name in f"{layer}.weight", f"{layer}.bias":
                weights[name] = _reordered(weights[name], not open_images, keeps_spare)
        return weights

    def _is_open_images(self, release: Release) -> bool:
        return len(release.weights["sub_class_embed.bias"]) == OPEN_IMAGES_CLASSES + 2


def _reordered(rows: Tensor, spare_is_first: bool, keeps_spare: bool) -> Tensor:
    """The named rows, then the spare one if it is kept, and then the background's."""
    named, spare = (rows[1:-1], rows[:1]) if spare_is_first else (rows[:-2], rows[-2:-1])
    return torch.cat([named, spare, rows[-1:]] if keeps_spare else [named, rows[-1:]])
