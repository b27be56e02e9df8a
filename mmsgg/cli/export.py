"""`mmsgg export`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a checkpoint")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.onnx")


def run(args: argparse.Namespace) -> None:
    from mmsgg.apis.exporting import CHECKED_SIZES, export

    differences = export(args.model, args.out)
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:,.1f} MB).")
    print(f"Largest difference from PyTorch, on pictures of {len(CHECKED_SIZES)} sizes:")
    for name, difference in differences.items():
        print(f"  {name:<18}{difference:.1e}")
