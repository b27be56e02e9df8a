"""Trains the built-in model, and writes its trained part into the package."""

import argparse
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save

from mmsgg.config.loading import load_config
from mmsgg.engine.hooks.checkpoint import MODEL_FILE
from mmsgg.engine.runs import use_data
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph.files import replacing
from mmsgg.modelfile import builtin

LEAST_SHOWN = 0.002  # Chosen on held-out photographs: docs/built-in-model.md.


def write_trained_part(model: Path, out: Path) -> None:
    """Copies a model file without the weights that the hub has."""
    with safe_open(model, "pt") as file:
        header, weights = file.metadata(), file.get_tensors()
    for name, frozen in builtin.frozen_weights().items():
        if not torch.equal(weights.pop(name), frozen):
            raise InputError(f"{model}: its {name} is not that of OWL-ViT")
    with replacing(out) as partial:
        partial.write_bytes(save(weights, header))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set folder with photographs")
    parser.add_argument("extra_labels", nargs="*", help="data set folders that need none")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/built-in"))
    parser.add_argument("--out", type=Path, default=builtin.FILE)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run")
    args = parser.parse_args()

    options = {
        "work_dir": str(args.work_dir),
        "train_dataloader.dataset.extra_labels": args.extra_labels,
        "model.decoder.least_shown": LEAST_SHOWN,
    }
    cfg = load_config("layout_owl_finetune", options)
    use_data(cfg, args.data)
    train(cfg, args.overwrite)
    write_trained_part(args.work_dir / MODEL_FILE, args.out)
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
