"""Reads the checkpoints that SGTR's authors released: the whole model, and its DETR alone."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.pretrained.converter import Converter, Release, renamed, without
from mmsgg.registry import TASK_UTILS

UNUSED = [
    r"(rel_)?criterion(_aux)?\.",
    r"rel_(input_proj|query_embed|query_pos_embed)\.",
    r"relation_decoder\.(coord_points_embed|logits_embed|ent_pred_fuse_lyrnorm)\.",
    r"relation_decoder\.(predicate|entities_aware)_decoder\.norm\.",
]
# Each rule applies to the result of the last.
DETECTOR_NAMES = [
    (r"^backbone\.stem\.", "backbone."),
    *((rf"^backbone\.res{stage + 1}\.", f"backbone.layer{stage}.") for stage in (1, 2, 3, 4)),
    (r"\.conv(\d)\.norm\.", r".bn\1."),
    (r"\.shortcut\.norm\.", ".downsample.1."),
    (r"\.shortcut\.", ".downsample.0."),
    (r"^input_proj\.", "neck.convs.0.conv."),
    (r"^query_embed\.", "query_embedding."),
    (r"^transformer\.decoder\.norm\.", "decoder.post_norm."),
    *((rf"^(transformer\..*)\.norm{n + 1}\.", rf"\1.norms.{n}.") for n in (0, 1, 2)),
    (r"^(transformer\..*)\.self_attn\.", r"\1.self_attn.attn."),
    (r"^(transformer\..*)\.multihead_attn\.", r"\1.cross_attn.attn."),
    (r"^(transformer\..*)\.linear1\.", r"\1.ffn.layers.0.0."),
    (r"^(transformer\..*)\.linear2\.", r"\1.ffn.layers.1."),
    (r"^transformer\.", ""),
    (r"^class_embed\.", "bbox_head.fc_cls."),
    (r"^bbox_embed\.layers\.0\.", "bbox_head.reg_ffn.layers.0.0."),
    (r"^bbox_embed\.layers\.1\.", "bbox_head.reg_ffn.layers.1."),
    (r"^bbox_embed\.layers\.2\.", "bbox_head.fc_reg."),
    (r"^", "detector."),
]
HEAD_PARTS = ("relation_decoder.", "rel_", "sub_", "obj_")
HEAD_NAMES = [
    (r"^relation_decoder\.", ""),
    (r"^(sub|obj)_class_embed\.(\d+\.)?", r"indicators.\1.classifier."),
    (r"^(sub|obj)_bbox_embed\.(\d+\.)?", r"indicators.\1.box."),
    (r"^entities_aware_decoder\.layers\.", "rel_ent_crs_decoder_layers_obj."),
    (r"^rel_ent_crs_decoder_layers_(sub|obj)\.(\d+)\.", r"layers.\2.branches.\1."),
    (r"^predicate_(sub_decoder_layers|decoder\.layers)\.(\d+)\.", r"layers.\2.branches.2."),
    (r"\.sub\.", ".0."),
    (r"\.obj\.", ".1."),
    (r"^rel_ent_crs_decoder_norm\.", "layers.0.branches.0.norm."),
    (r"^rel_decoder_norm\.", "layers.0.branches.2.norm."),
    (r"^ent_rel_fuse_fc_sub\.0\.", "layers.0.subject."),
    (r"^ent_rel_fuse_fc_obj\.0\.", "layers.0.object."),
    (r"^rel_q_gen\.(layers\.0\.)?", "queries.layer."),
    (r"^ent_pos_sine_proj\.", "queries.centre_code."),
    (r"^split_query\.1\.", "queries.split."),
    (r"^rel_class_embed\.", "classifier."),
    (r"^rel_vector_embed\.", "centres.layers.0."),
    (r"\.norm1\.", ".self_norm."),
    (r"^(encoder\..*)\.norm2\.", r"\1.feedforward.0."),
    (r"\.norm2\.", ".lookup_norm."),
    (r"\.norm3\.", ".feedforward.0."),
    (r"\.linear1\.", ".feedforward.1."),
    (r"\.linear2\.", ".feedforward.3."),
    (r"\.self_attn\.", ".self_attention."),
    (r"\.multihead_attn\.", ".lookup.attention."),
    (r"\.out_proj\.", ".output."),
]

# Keys below MODEL in the release's config.json, and the keys below `model` that follow them.
DETECTOR_SETTINGS = {
    "RESNETS.DEPTH": "detector.backbone.depth",
    "DETR.NUM_QUERIES": "detector.num_queries",
    "DETR.TRANSFORMER.NUM_ENC_LAYERS": "detector.encoder.num_layers",
    "DETR.TRANSFORMER.NUM_DEC_LAYERS": "detector.decoder.num_layers",
    "DETR.TRANSFORMER.DIM_FFN": " ".join(
        f"detector.{stack}.layer_cfg.ffn_cfg.feedforward_channels"
        for stack in ("encoder", "decoder")
    ),
}
HEAD_SETTINGS = {
    "REL_DETR.NUM_QUERIES": "relation_head.num_queries",
    "REL_DETR.TRANSFORMER.NUM_ENC_LAYERS": "relation_head.num_encoder_layers",
    "REL_DETR.TRANSFORMER.NUM_DEC_LAYERS": "relation_head.num_decoder_layers",
    "REL_DETR.TRANSFORMER.N_HEAD": "relation_head.layer_cfg.num_heads",
    "REL_DETR.TRANSFORMER.DIM_FFN": "relation_head.layer_cfg.feedforward_dims",
    "REL_DETR.NUM_ENTITIES_PAIRING": "relation_head.top_k",
    "REL_DETR.OVERLAP_THRES": "decoder.nms_iou",
}
# Switches that change a model's outputs but not its tensors, with the only value that converts.
DETECTOR_SWITCHES = {
    "PIXEL_MEAN": [103.53, 116.28, 123.675],
    "PIXEL_STD": [1.0, 1.0, 1.0],
    "RESNETS.STRIDE_IN_1X1": True,
    "DETR.TEMPERATURE": 10000,
    "DETR.TRANSFORMER.N_HEAD": 8,
    "DETR.TRANSFORMER.ACTIVATION": "relu",
}
HEAD_SWITCHES = {
    "REL_DETR.TEMPERATURE": 10000,
    "REL_DETR.NORMED_REL_VEC_DIST": False,
    "REL_DETR.TRANSFORMER.PRE_NORM": True,
    "REL_DETR.TRANSFORMER.ACTIVATION": "relu",
    "REL_DETR.TRANSFORMER.SHARE_ENC_FEAT_LAYERS": -1,
    "REL_DETR.ENTITIES_AWARE_HEAD.USE_ENTITIES_PRED": False,
    "REL_DETR.ENTITIES_AWARE_HEAD.USE_ENTITIES_INDEXING_RANKING": False,
    "REL_DETR.ENTITIES_AWARE_HEAD.INDEXING_TYPE_INFERENCE": "rule_base",
    "REL_DETR.ENTITIES_AWARE_HEAD.INTERACTIVE_REL_DECODER.ENT_DEC_EACH_LVL": True,
    "REL_DETR.ENTITIES_AWARE_HEAD.INTERACTIVE_REL_DECODER.UPDATE_QUERY_BY_REL_HS": False,
}


@TASK_UTILS.register_module()
class SGTRDetectorConverter(Converter):
    """The DETR that SGTR's second stage starts from."""

    title = "SGTR's first stage"
    followed: Mapping[str, str] = DETECTOR_SETTINGS
    required: Mapping[str, Any] = DETECTOR_SWITCHES

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
        classes = _num_classes(weights)
        return None if classes is None or "rel_class_embed.bias" in weights else (classes, None)

    def settings(self, release: Release) -> dict[str, Any]:
        """What the authors' test script takes from the config.json beside the checkpoint."""
        stated = _flattened(release.side_file("config.json") or {})
        required = {f"MODEL.{key}": value for key, value in self.required.items()}
        required |= {"MODEL.DETR.NUM_CLASSES": _num_classes(release.weights), "INPUT.FORMAT": "BGR"}
        for key, value in required.items():
            if stated.get(key, value) != value:
                raise InputError(f"its config.json has {key} = {stated[key]!r}, and not {value!r}")
        settings: dict[str, Any] = {
            f"model.{ours}": _number(f"MODEL.{theirs}", stated[f"MODEL.{theirs}"])
            for theirs, keys in self.followed.items()
            if f"MODEL.{theirs}" in stated
            for ours in keys.split()
        }
        if settings.get("model.decoder.nms_iou") == 0:
            settings["model.decoder.nms_iou"] = None
        if stated.get("MODEL.REL_DETR.FOCAL_LOSS.ENABLED"):
            key = "MODEL.REL_DETR.NUM_PRED_EDGES"
            settings["model.relation_head.predicates_per_node"] = _number(key, stated.get(key, 1))
        return settings | _image_sizes(stated.get("INPUT.AUG.TEST_PIPELINES"))

    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        detector = without(release.weights, [*UNUSED, *HEAD_PARTS])
        converted = renamed(detector, DETECTOR_NAMES)
        # They feed BGR, not divided by a deviation. The first convolution takes both changes.
        first = "detector.backbone.conv1.weight"
        converted[first] = converted[first].flip(1) * model.data_preprocessor.std
        return converted


@TASK_UTILS.register_module()
class SGTRConverter(SGTRDetectorConverter):
    """The whole model."""

    title = "SGTR"
    followed = DETECTOR_SETTINGS | HEAD_SETTINGS
    required = DETECTOR_SWITCHES | HEAD_SWITCHES

    @staticmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
        classes = _num_classes(weights)
        if classes is None or "rel_class_embed.bias" not in weights:
            return None
        # The classifier has a background column only under a softmax; the criterion always does.
        if "rel_criterion.empty_weight" in weights:
            return classes, weights["rel_criterion.empty_weight"].numel() - 1
        return classes, weights["rel_class_embed.bias"].numel()

    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        used = without(release.weights, UNUSED)
        head = renamed({k: v for k, v in used.items() if k.startswith(HEAD_PARTS)}, HEAD_NAMES)
        _split_projections(head)
        tables = [head.pop(f"rel_query_embed{role}.weight") for role in ("_sub", "_obj", "")]
        head["positions"] = torch.stack(tables)
        head["layers.0.subject.bias"] = head["layers.0.subject.bias"] + head.pop(
            "layers.0.object.bias"
        )
        if model.relation_head.loss_predicate.extra_outputs:  # Their background comes first.
            head |= {
                name: head[name].roll(-1, 0) for name in ("classifier.weight", "classifier.bias")
            }
        return super().weights(release, model) | {f"relation_head.{k}": v for k, v in head.items()}


def _num_classes(weights: Mapping[str, Tensor]) -> int | None:
    if "backbone.stem.conv1.weight" not in weights or "class_embed.bias" not in weights:
        return None
    return weights["class_embed.bias"].numel() - 1


def _split_projections(weights: dict[str, Tensor]) -> None:
    """Splits each `in_proj` into three. The keys' bias goes, since the softmax cancels it."""
    for name in [name for name in weights if ".in_proj_" in name]:
        attention, kind = name.split(".in_proj_")
        for part, tensor in zip(
            ("query", "key", "value"), weights.pop(name).chunk(3), strict=False
        ):
            if (part, kind) != ("key", "bias"):
                weights[f"{attention}.{part}.{kind}"] = tensor


def _flattened(config: dict, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= _flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _number(key: str, value: Any) -> int | float:
    if not isinstance(value, int | float):
        raise InputError(f"its config.json has {key} = {value!r}, which is not a number")
    return value


def _image_sizes(pipeline: Any) -> dict[str, Any]:
    resize = "test_dataloader.dataset.pipeline.2"
    match pipeline:
        case None:
            return {}
        case [["ResizeShortestEdge", {"short_edge_length": int(side) | [int(side)]} as sizes]]:
            longest = _number("max_size", sizes.get("max_size"))
            return {f"{resize}.scale": side, f"{resize}.max_size": longest}
    raise InputError("its config.json has a test pipeline other than one ResizeShortestEdge")
