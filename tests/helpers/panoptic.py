"""Small panoptic models and samples for tests, and stock mmdet's model to compare them with."""

from copy import deepcopy

import numpy as np
import torch
from mmengine.registry import DefaultScope

from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.stuff import PANOPTIC_VOCABULARY as VOCABULARY
from mmsgg.inference.panoptic import PanopticRule
from mmsgg.registry import MODELS
from tests.helpers.tiny import build, sample

# isort: split
from mmdet.evaluation.functional import INSTANCE_OFFSET
from mmdet.structures.mask import BitmapMasks

NAME = "dsgg_tiny_shapes-panoptic"
HEAD = "model.detector.panoptic_head"
# As the full models have, with one more decoder layer than levels.
THREE_LEVELS = {
    "model.data_preprocessor.pad_size_divisor": 32,
    "model.detector.backbone.num_stages": 4,
    "model.detector.backbone.strides": (1, 2, 2, 2),
    "model.detector.backbone.dilations": (1, 1, 1, 1),
    "model.detector.backbone.out_indices": (0, 1, 2, 3),
    f"{HEAD}.in_channels": [16, 32, 64, 128],
    f"{HEAD}.num_transformer_feat_level": 3,
    f"{HEAD}.pixel_decoder.strides": [4, 8, 16, 32],
    f"{HEAD}.pixel_decoder.encoder.layer_cfg.self_attn_cfg.num_levels": 3,
    f"{HEAD}.transformer_decoder.num_layers": 4,
}
# Low enough for an untrained model to have segments.
SEGMENT_SCORE, MIN_VISIBLE = 0.5, 0.05


def panoptic_model(three_levels=False, vocabulary=VOCABULARY, **overrides):
    """An initialised model. It keeps its config as `cfg`."""
    sizes = {"model.num_classes": len(vocabulary.entities)}
    cfg = load_config(NAME, (THREE_LEVELS if three_levels else {}) | sizes | overrides).model
    model = build(cfg)
    model.set_vocabulary(vocabulary, [1] * len(vocabulary.predicates))
    model.cfg = cfg
    return model


def confident(model):
    """`model` for evaluation, with queries that differ, and are sure of their classes."""
    head = model.detector.panoptic_head
    head.query_feat.weight.data *= 10
    head.cls_embed.weight.data *= 30
    for layer in head.transformer_decoder.layers:
        for output in layer.cross_attn.attn.out_proj, layer.self_attn.attn.out_proj:
            output.weight.data *= 0.1
        layer.ffn.layers[1].weight.data *= 0.1
    for linear in head.mask_embed[::2]:
        torch.nn.init.orthogonal_(linear.weight, 2.0)
    model.adapter.panoptic = PanopticRule(SEGMENT_SCORE, MIN_VISIBLE, model.adapter.panoptic.stuff)
    return model.eval()


def stock_detector(model):
    """mmdet's own Mask2Former, with the weights of `model` and its last two classes as stuff."""
    cfg, sizes = deepcopy(model.cfg.detector), {"num_things_classes": 6, "num_stuff_classes": 2}
    cfg.panoptic_head.update(sizes)
    cfg.panoptic_head.loss_cls.class_weight = [1.0] * 8 + [0.1]
    cfg.panoptic_fusion_head = {"type": "MaskFormerFusionHead", **sizes}
    cfg.test_cfg = {
        "object_mask_thr": SEGMENT_SCORE,
        "iou_thr": MIN_VISIBLE,
        "filter_low_score": True,
    }
    with DefaultScope.overwrite_default_scope("mmsgg"):
        stock = MODELS.build(cfg)
    stock.load_state_dict(model.detector.state_dict())
    return stock


def assert_same_segments(segments, stock_map, stock_labels=range(8)):
    """`stock_labels` gives stock's label for each of ours."""
    ids = [int(each) for each in stock_map.unique() if each != 8]
    assert len(ids) == len(segments) > 2, (ids, segments.labels)
    for label, mask in zip(segments.labels, segments.masks, strict=True):
        theirs = stock_map[mask].mode().values
        assert theirs % INSTANCE_OFFSET == stock_labels[label]
        assert torch.count_nonzero(mask != (stock_map == theirs)) <= 1


def masked_sample(name, entities, relations=(), shape=(64, 64)):
    """A packed sample whose masks fill its random boxes."""
    packed = sample(name, entities, relations, shape)
    pixels = np.zeros((entities, *shape), np.uint8)
    for mask, (x1, y1, x2, y2) in zip(pixels, packed.gt_instances.bboxes.int(), strict=True):
        mask[y1:y2, x1:x2] = 1
    packed.gt_instances.masks = BitmapMasks(pixels, *shape)
    return packed
