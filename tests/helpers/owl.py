"""A tiny OWL-ViT in the hub's layout, and the recipe's config sized for it."""

import json

import torch
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from mmsgg.config.loading import load_config
from tests.helpers.tiny import shrink

ENCODER = {"image_size": 96, "patch_size": 16, "width": 64, "num_layers": 2, "text_dims": 64}
MERGES = [("r", "e"), ("re", "d</w>")]


def write_hub_model(folder):
    """Returns the `transformers` model that it saves."""
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{each}</w>" for each in letters), *map("".join, MERGES)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1}
    sizes["num_hidden_layers"] = 2
    config = OwlViTConfig(
        text_config=sizes | {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1},
        vision_config=sizes | {"image_size": 96, "patch_size": 16},
        projection_dim=64,
    )
    torch.manual_seed(0)
    model = OwlViTForObjectDetection(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(float("norm" in name and "weight" in name), 0.1)
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in MERGES))
    return model


def owl_config(repo="unused", **overrides):
    cfg = load_config("layout_owl_finetune", overrides)
    cfg.model.detector.update(num_queries=20, embed_dims=32, encoder=dict(ENCODER))
    cfg.model.detector.calibrator.update(num_references=5, num_anchors=3)
    cfg.model.relation_head.prior.update(text_dims=64, hidden_dims=16)
    cfg.model.hypotheses.count, cfg.model.pretrained.repo = 12, str(repo)
    cfg.model.relation_head.update(layout_dims=32, hidden_dims=16)
    cfg.model.update(num_classes=6, num_predicates=9)
    cfg.train_cfg.min_iters = 1
    shrink([cfg[f"{stage}_dataloader"].dataset.pipeline for stage in ("train", "val", "test")])
    return cfg
