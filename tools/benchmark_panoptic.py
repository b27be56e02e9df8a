"""Times panoptic DSGG beside stock mmdet's Mask2Former, which predicts no relations.

    OMP_NUM_THREADS=1 python tools/benchmark_panoptic.py {dsgg,stock} {infer,train}

Both have a ResNet-50 and random weights, and get one picture with 12 segments. Prints the least
CPU seconds of a step, and the peak memory of the process.
"""

import argparse
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmsgg.apis.configs import load_config
from mmsgg.registry import MODELS

# isort: split
import mmdet
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks

STOCK = ".mim/configs/mask2former/mask2former_r50_8xb2-lsj-50e_coco-panoptic.py"
SEGMENTS = 12


def build(name: str) -> Any:
    init_default_scope("mmsgg")
    if name == "dsgg":
        return MODELS.build(load_config("dsgg_r50_psg", {"model.pretrained": None}).model)
    cfg = Config.fromfile(Path(mmdet.__file__).parent / STOCK).model
    cfg.backbone.init_cfg = None
    cfg.data_preprocessor.update(batch_augments=None, pad_seg=False)
    cfg.test_cfg.instance_on = False
    return MODELS.build(cfg)


def separate_queries(head: Any) -> None:
    """Random layers give all queries one mask, which would leave almost nothing to upsample."""
    for layer in head.transformer_decoder.layers:
        for part in layer.cross_attn.attn.out_proj, layer.self_attn.attn.out_proj, layer.ffn:
            for parameter in part.parameters():
                parameter.data *= 0.05
    for linear in head.mask_embed[::2]:
        torch.nn.init.orthogonal_(linear.weight, 2.0)


def batch(height: int, width: int) -> dict:
    """A picture cut into upright stripes, each related to the next."""
    stripes = np.arange(width) * SEGMENTS // width == np.arange(SEGMENTS)[:, None, None]
    masks = BitmapMasks(stripes.repeat(height, 1).astype(np.uint8), height, width)
    ends = torch.arange(SEGMENTS)
    shapes = {"img_shape": (height, width), "ori_shape": (height * 4 // 5, width * 4 // 5)}
    sample = DetDataSample(metainfo=shapes)
    sample.gt_instances = InstanceData(labels=ends, masks=masks)
    pairs = torch.stack([ends, ends.roll(1)], dim=1)
    sample.gt_relations = InstanceData(pairs=pairs, labels=ends, ignored=ends < 0)
    return {"inputs": [torch.randint(256, (3, height, width))], "data_samples": [sample]}


def step(model: Any, data: dict, amp: bool) -> None:
    precision = torch.autocast("cpu", torch.bfloat16, enabled=amp)
    if model.training:
        with precision:
            losses = model(**model.data_preprocessor(data, True), mode="loss")
        model.parse_losses(losses)[0].backward()
    else:
        with torch.no_grad(), precision:
            model.test_step(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["dsgg", "stock"])
    parser.add_argument("mode", choices=["infer", "train"])
    parser.add_argument("--size", nargs=2, type=int, default=[600, 1000], metavar=("H", "W"))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--amp", action="store_true", help="run the network in bf16")
    args = parser.parse_args()
    torch.manual_seed(0)
    model = build(args.model)
    model.init_weights()
    separate_queries(getattr(model, "detector", model).panoptic_head)
    model.train(args.mode == "train")
    seconds = []
    for _ in range(args.repeats):
        data, start = batch(*args.size), time.process_time()
        step(model, data, args.amp)
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{args.model} {args.mode}: {min(seconds):.1f} CPU seconds, {peak:.1f} GB")


if __name__ == "__main__":
    main()
