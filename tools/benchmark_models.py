"""The models and the images that the benchmarks run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch.utils._pytree import tree_map_only

from mmsgg import registry
from mmsgg.config.loading import load_config
from mmsgg.upstream.class_weights import silence_class_weights
from mmsgg.upstream.compiled_ops import has_compiled_ops

# isort: split
import mmdet
from mmdet.models import FocalLoss
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks

# Our config, and that of its yardstick among those that mmdet ships.
_MASKS = "mask2former/mask2former_{}-lsj-{}e_coco-panoptic.py"
MODELS = {
    "dsgg": ("dsgg_r50_vg", "dab_detr/dab-detr_r50_8xb2-50e_coco.py"),
    "sgtr": ("sgtr_r101_vg", "detr/detr_r101_8xb2-500e_coco.py"),
    "sgtr-plus": ("sgtr-plus_r50_vg", "detr/detr_r50_8xb2-150e_coco.py"),
    "reltr": ("reltr_r50_vg", "detr/detr_r50_8xb2-150e_coco.py"),
    "egtr": ("egtr_r50_vg", "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py"),
    "panoptic": ("dsgg_r50_psg", _MASKS.format("r50_8xb2", 50)),
    "swin-b": ("dsgg_swin-b_psg", _MASKS.format("swin-b-p4-w12-384-in21k_8xb2", 50)),
    "swin-l": ("dsgg_swin-l_psg", _MASKS.format("swin-l-p4-w12-384-in21k_16xb1", 100)),
}
ENTITIES = 12


def build_ours(name: str, training: bool, device: str) -> tuple[Any, Any]:
    """The model, with no stage frozen, and its optimiser."""
    cfg = load_config(MODELS[name][0], {"model.pretrained": None, "model.frozen": []})
    cfg.model.detector.backbone.frozen_stages = -1
    return _build(cfg, "mmsgg", training, device)


def build_stock(name: str, training: bool, device: str) -> tuple[Any, Any]:
    """Likewise, from mmdet's own config and classes."""
    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / MODELS[name][1])
    cfg.model.backbone.update(init_cfg=None, frozen_stages=-1)
    if _has_masks(name):
        # It is spared what ours does not do: padding to 1024x1024, and a second set of masks.
        cfg.model.data_preprocessor.update(batch_augments=None, pad_seg=False)
        cfg.model.test_cfg.instance_on = False
        cfg.model.panoptic_head.num_queries = 100
    model, optimiser = _build(cfg, "mmdet", training, device)
    for module in model.modules():
        if isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0.0  # Our configs have none on attention weights, where it is costly.
    head = model.panoptic_head if _has_masks(name) else model.bbox_head
    head.loss_by_feat = _in_fp32(head.loss_by_feat, device)
    silence_class_weights(head.loss_cls)
    if isinstance(head.loss_cls, FocalLoss) and not has_compiled_ops():
        head.loss_cls.register_forward_pre_hook(_one_hot)
    return model, optimiser


def _has_masks(name: str) -> bool:
    return MODELS[name][1].startswith("mask2former")


def _one_hot(loss: Any, arguments: tuple) -> tuple:
    """Given class indices on a GPU, mmdet's focal loss would call a compiled op."""
    logits, classes, *rest = arguments
    return logits, torch.nn.functional.one_hot(classes, logits.shape[1] + 1)[:, :-1], *rest


def _build(cfg: Config, scope: str, training: bool, device: str) -> tuple[Any, Any]:
    MMLogger.get_instance("benchmark").setLevel("ERROR")
    init_default_scope(scope)
    model = registry.MODELS.build(cfg.model)
    model.init_weights()
    if head := getattr(getattr(model, "detector", model), "panoptic_head", None):
        _separate_queries(head)
    model.to(device).train(training)
    return model, build_optim_wrapper(model, cfg.optim_wrapper) if training else None


def _in_fp32(function: Callable, device: str) -> Callable:
    """mmdet's matching hands its costs to NumPy, which has no bf16."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, enabled=False):
            return function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)

    return run


def _separate_queries(head: Any) -> None:
    """Random layers give all queries one mask, which would leave almost nothing to upsample."""
    for layer in head.transformer_decoder.layers:
        for part in layer.cross_attn.attn.out_proj, layer.self_attn.attn.out_proj, layer.ffn:
            for parameter in part.parameters():
                parameter.data *= 0.05
    for linear in head.mask_embed[::2]:
        torch.nn.init.orthogonal_(linear.weight, 2.0)


def batch(name: str, count: int, height: int, width: int) -> dict:
    """Images of noise, whose originals are a fifth smaller."""
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (count, 3, height, width), generator=generator, dtype=torch.uint8)
    samples = [_sample(height, width, _has_masks(name)) for _ in range(count)]
    return {"inputs": list(pixels), "data_samples": samples}


def _sample(height: int, width: int, with_masks: bool) -> DetDataSample:
    """Upright stripes, each related to the next."""
    shapes = {"img_shape": (height, width), "ori_shape": (height * 4 // 5, width * 4 // 5)}
    sample = DetDataSample(metainfo={**shapes, "img_id": 0, "scale_factor": (1.25, 1.25)})
    ends, step = torch.arange(ENTITIES), width / ENTITIES
    boxes = torch.tensor([[i * step, 0, (i + 1) * step, height] for i in range(ENTITIES)])
    sample.gt_instances = InstanceData(labels=ends, bboxes=boxes)
    if with_masks:
        stripes = np.arange(width) * ENTITIES // width == np.arange(ENTITIES)[:, None, None]
        masks = stripes.repeat(height, 1).astype(np.uint8)
        sample.gt_instances.masks = BitmapMasks(masks, height, width)
    pairs = torch.stack([ends, ends.roll(1)], dim=1)
    sample.gt_relations = InstanceData(pairs=pairs, labels=ends, ignored=ends < 0)
    return sample
