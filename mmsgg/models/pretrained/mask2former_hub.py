"""Converts a `transformers` Mask2Former with a Swin backbone into mmdet's."""

import json
from collections.abc import Mapping

from torch import Tensor

from mmsgg.hub import hub_file
from mmsgg.models.pretrained.converter import renamed, without
from mmsgg.models.pretrained.detr import join_projections
from mmsgg.models.pretrained.hub import hub_weights

HEAD = "panoptic_head"
# The loss's class weights, an index that follows from the window size, and a classifier's norm.
UNUSED = (r"criterion\.", r".*relative_position_index$", r".*\.swin\.layernorm\.")
# Applied in order, each to the result of the last.
RENAMES = [
    (r"^model\.pixel_level_module\.encoder\.", "backbone."),
    (r"^backbone\.embeddings\.(patch_embeddings\.)?", "backbone.patch_embed."),
    (r"^backbone\.encoder\.layers\.", "backbone.stages."),
    *((rf"hidden_states_norms\.stage{stage + 1}", f"norm{stage}") for stage in range(4)),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.self\.(q|k|v)(uery|ey|alue)", r"attn.w_msa.\1_proj"),
    (r"attention\.self", "attn.w_msa"),
    (r"attention\.output\.dense", "attn.w_msa.proj"),
    (r"\.(intermediate\.dense|fc1)\.", ".ffn.layers.0.0."),
    (r"\.(output\.dense|fc2)\.", ".ffn.layers.1."),
    # The pixel decoder.
    (r"^model\.pixel_level_module\.decoder\.", f"{HEAD}.pixel_decoder."),
    (r"input_projections\.(\d)\.0", r"input_convs.\1.conv"),
    (r"input_projections\.(\d)\.1", r"input_convs.\1.gn"),
    (r"adapter_1\.0", "lateral_convs.0.conv"),
    (r"adapter_1\.1", "lateral_convs.0.gn"),
    (r"layer_1\.0", "output_convs.0.conv"),
    (r"layer_1\.1", "output_convs.0.gn"),
    (r"level_embed$", "level_encoding.weight"),
    (r"mask_projection", "mask_feature"),
    (r"(pixel_decoder\..*)self_attn_layer_norm", r"\1norms.0"),
    (r"(pixel_decoder\..*)final_layer_norm", r"\1norms.1"),
    # The query decoder, in which cross-attention comes first.
    (r"^model\.transformer_module\.", f"{HEAD}."),
    (r"^class_predictor", f"{HEAD}.cls_embed"),
    (r"queries_embedder", "query_embed"),
    (r"queries_features", "query_feat"),
    *(
        (rf"decoder\.mask_predictor\.mask_embedder\.{n}\.0", f"mask_embed.{2 * n}")
        for n in range(3)
    ),
    (r"\.decoder\.layernorm", ".decoder.post_norm"),
    (r"\.decoder\.(.*\.(self|cross)_attn)\.", r".decoder.\1.attn."),
    (r"\.decoder\.", ".transformer_decoder."),
    (r"cross_attn_layer_norm", "norms.0"),
    (r"self_attn_layer_norm", "norms.1"),
    (r"final_layer_norm", "norms.2"),
]


def read_hub_mask2former(repo: str, advice: str) -> tuple[dict[str, Tensor], list[str]]:
    """The weights under mmdet's names and the class names, of a hub model or its folder."""
    labels = json.loads(hub_file(repo, "config.json", advice).read_bytes()).get("id2label", {})
    return convert(hub_weights(repo)), [labels[row] for row in sorted(labels, key=int)]


def convert(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same weights under mmdet's names, and in its order."""
    converted = {}
    for name, tensor in join_projections(renamed(without(weights, UNUSED), RENAMES)).items():
        if ".downsample." in name:
            # Swin merges 2x2 cells. transformers orders them by column, row and channel, and
            # mmdet by channel, row and column.
            tensor = tensor.unflatten(-1, (2, 2, -1)).transpose(-1, -3).flatten(-3)
        converted[name.replace("w_msa.in_proj_", "w_msa.qkv.")] = tensor
    return converted
