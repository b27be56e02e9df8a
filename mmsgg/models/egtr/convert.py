"""Reads the checkpoints that EGTR's authors released: the whole models, and their detectors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.pretrained import detr
from mmsgg.models.pretrained.converter import Converter, Release, renamed
from mmsgg.registry import TASK_UTILS

# Options of the authors' config.json that change the outputs but no tensor's shape.
RELEASED_OPTIONS = {
    "activation_function": "relu",
    "decoder_attention_heads": 8,
    "dilation": False,
    "encoder_attention_heads": 8,
    "with_box_refine": False,
}
# The file has the predicates' shares. Counts of this total keep them to eight digits.
TOTAL_COUNT = 10**8

RENAMES = [
    (r"^(model\.)+", ""),
    (r"^input_proj\.3\.", "neck.extra_convs.0."),
    (r"^input_proj\.", "neck.convs."),
    (r"^(neck\.\w+\.\d)\.0\.", r"\1.conv."),
    (r"^(neck\.\w+\.\d)\.1\.", r"\1.gn."),
    (r"^reference_points\.", "reference_points_fc."),
    (r"^class_embed\.", "bbox_head.cls_branches."),
    *(
        (rf"^bbox_embed\.(\d+)\.layers\.{i}\.", rf"bbox_head.reg_branches.\1.{2 * i}.")
        for i in range(3)
    ),
    *detr.RENAMES,
    # Unlike plain attention, deformable attention has its layers directly under it.
    (r"^(encoder\..*\.self_attn|decoder\..*\.cross_attn)\.attn\.", r"\1."),
    (r"^(?=backbone|neck|encoder|decoder|level_embed|query_|reference_|bbox_head)", "detector."),
    (r"^proj_q\.", "relation_head.subjects."),
    (r"^proj_k\.", "relation_head.objects."),
    (r"^rel_predictor_gate\.", "relation_head.gate."),
    (r"^rel_predictor\.", "relation_head.classifier."),
    (r"^connectivity_layer\.", "relation_head.connectivity."),
]


@TASK_UTILS.register_module()
class EGTRDetectorConverter(Converter):
    """For the Deformable DETR that the authors trained first."""

    title = "EGTR's detector"

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
        sizes = _sizes(weights)
        return sizes if sizes and sizes[1] is None else None

    def settings(self, release: Release) -> dict[str, Any]:
        stated = _stated(release)
        for name, released in RELEASED_OPTIONS.items():
            if stated.get(name, released) != released:
                raise InputError(
                    f"{release.name}: its config.json has {name}={stated[name]}; "
                    f"only {released} converts"
                )
        return {}

    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        weights = detr.join_projections(renamed(release.weights, RENAMES))
        # All decoder layers share their output layers, so this only checks that the copies agree.
        renamed(weights, [(r"_branches\.\d+\.", "_branches.")])
        return weights


@TASK_UTILS.register_module()
class EGTRConverter(EGTRDetectorConverter):
    """For the Lightning checkpoint of a whole model, with the config.json one folder above it."""

    title = "EGTR"

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
        sizes = _sizes(weights)
        return sizes if sizes and sizes[1] is not None else None

    def settings(self, release: Release) -> dict[str, Any]:
        used = bool(_stated(release).get("use_freq_bias", True))
        return super().settings(release) | {"model.relation_head.use_frequency_bias": used}

    def names(self, release: Release) -> tuple[Vocabulary, list[int]]:
        vocabulary, _ = super().names(release)
        shares = release.weights["model.rel_dist"].double().nan_to_num().clamp(0, 1)
        return vocabulary, (shares * TOTAL_COUNT).round().long().tolist()

    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        weights, head = super().weights(release, model), model.relation_head
        del weights["rel_dist"]
        # Its last row and column stand for no class.
        bias = weights.pop("triplet_dist")[:-1, :-1]
        weights["relation_head.frequency_bias"] = bias * head.use_frequency_bias
        last = len(head.subjects) - 1
        finals = [
            (r"^final_sub_proj\.", f"relation_head.subjects.{last}."),
            (r"^final_obj_proj\.", f"relation_head.objects.{last}."),
        ]
        return renamed(weights, finals)


def _sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
    """The numbers of classes and of any predicates, if the detector is the authors'."""
    prefix = "model." if "model.model.level_embed" in weights else ""
    if not {f"{prefix}model.level_embed", f"{prefix}class_embed.0.bias"} <= set(weights):
        return None
    shares = weights.get("model.rel_dist")
    return len(weights[f"{prefix}class_embed.0.bias"]), None if shares is None else len(shares)


def _stated(release: Release) -> dict:
    return release.side_file("config.json", up=1) or {}
