"""Small models and batches for tests."""

import torch
from mmengine.structures import InstanceData

from mmsgg.config.loading import load_config
from mmsgg.registry import MODELS

# isort: split
from mmdet.structures import DetDataSample

SIZES = (12, 4, 4)


def tiny_config(work_dir=None, name="dsgg_tiny_shapes", **overrides):
    """A tiny config on a dozen scenes: one epoch of three steps."""
    options = {f"{stage}_dataloader.dataset.sizes": SIZES for stage in ("train", "val", "test")}
    options |= {"train_dataloader.batch_size": 4, "train_cfg.max_epochs": 1}
    if work_dir:
        options["work_dir"] = str(work_dir)
    return load_config(name, options | overrides)


def tiny_model(detector="DNDETR"):
    """The tiny DSGG's config on "DETR", "DABDETR" or "DNDETR", with frozen batch norms."""
    cfg = load_config("dsgg_tiny_shapes").model
    cfg.adapter.type, cfg.detector.type = f"{detector}Adapter", detector
    cfg.detector.backbone.update(norm_eval=True, norm_cfg={"type": "BN", "requires_grad": False})
    cfg.detector.backbone.zero_init_residual = False
    if detector != "DNDETR":
        del cfg.detector.num_groups
    if detector == "DETR":
        stock = load_config("dsgg_r50_finetune").model.detector
        cfg.detector.bbox_head = {**stock.bbox_head, "embed_dims": 64}
        cfg.detector.train_cfg = stock.train_cfg
        for attention in "self_attn_cfg", "cross_attn_cfg":
            del cfg.detector.decoder.layer_cfg[attention].cross_attn
    return cfg


def build(model_cfg, seed=0):
    """An initialised model, with no pretrained weights."""
    torch.manual_seed(seed)
    model = MODELS.build({**model_cfg, "pretrained": None})
    model.init_weights()
    return model


def sample(name, entities, relations=(), shape=(64, 64), ignored=()):
    """A sample with random boxes and labels. `relations` are (subject, object, predicate)."""
    height, width = shape
    corner = torch.rand(entities, 2) * 0.6
    boxes = torch.cat([corner, corner + 0.1 + torch.rand(entities, 2) * 0.3], dim=1)
    rows = torch.tensor(relations, dtype=torch.long).reshape(-1, 3)
    meta = {"img_id": name, "img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
    packed = DetDataSample(metainfo=meta)
    packed.gt_instances = InstanceData(
        bboxes=boxes * torch.tensor([width, height, width, height]),
        labels=torch.randint(3, (entities,)),
    )
    masked = torch.tensor([row in ignored for row in range(len(rows))], dtype=torch.bool)
    packed.gt_relations = InstanceData(pairs=rows[:, :2], labels=rows[:, 2], ignored=masked)
    return packed


def batch(*samples):
    """What a loader would give for these samples, with random pixels."""
    pixels = [torch.randint(256, (3, *each.img_shape), dtype=torch.uint8) for each in samples]
    return {"inputs": pixels, "data_samples": list(samples)}


def losses(model, data):
    return model(**model.data_preprocessor(data, True), mode="loss")


def shrink(part):
    """Makes every picture size in a pipeline small."""
    if isinstance(part, dict):
        if "scales" in part:
            part["scales"] = [(96, 96)]
        if "scale" in part:
            part["scale"] = (96, 96)
        part = list(part.values())
    if isinstance(part, list | tuple):
        for each in part:
            shrink(each)


def narrow(part):
    """Makes ResNets an eighth as wide and feed-forward layers small, and changes no structure."""
    if isinstance(part, dict):
        if "feedforward_channels" in part:
            part["feedforward_channels"] = 32
        if part.get("type") == "OwlViT":  # For pictures as `shrink` makes them.
            part["encoder"] = {"image_size": 96, "patch_size": 8, "width": 64, "num_layers": 1}
        if part.get("type") == "ResNet" and part["depth"] >= 50:
            part["base_channels"] = 8
        if isinstance(channels := part.get("in_channels"), list) and channels[-1] == 2048:
            part["in_channels"] = [count // 8 for count in channels]
        for each in part.values():
            narrow(each)
