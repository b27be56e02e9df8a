"""`mmsgg convert`."""

import argparse
from pathlib import Path

from mmsgg.cli.options import add_change_arguments, changed_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="the release's config, such as sgtr_r101_vg_official"
    )
    parser.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="as it was downloaded: the file, or the folder or archive that holds it",
    )
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL.safetensors")
    add_change_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mmsgg.convert.conversion import convert

    cfg = changed_config(args.config, args)
    model, source = convert(cfg, args.checkpoint, args.out, args.data)
    print(
        f"Wrote {args.out} ({args.out.stat().st_size / 1e6:,.1f} MB) from {source}: "
        f"{model.num_classes} classes and {model.num_predicates} predicates."
    )
