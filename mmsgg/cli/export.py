"""`mmsgg export`."""

import argparse
from pathlib import Path

from mmsgg.cli.own_code import add_import_argument, import_own_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a checkpoint")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument(
        "--decode", action="store_true", help="also output the best triplets, for other languages"
    )
    parser.add_argument(
        "--int8", nargs="+", metavar="IMAGES", help="quantise it, for images like these"
    )
    add_import_argument(parser)


def run(args: argparse.Namespace) -> None:
    from mmsgg.export.writing import CHECKED_SIZES, export

    import_own_code(args.imports)
    differences = export(args.model, args.out, args.decode, args.int8)
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:,.1f} MB).")
    print(f"Largest difference from PyTorch in fp32, on images of {len(CHECKED_SIZES)} sizes:")
    for name, difference in differences.items():
        if name.endswith("int8"):
            print(f"Best {name}, on your images: {difference:.1%}")
        else:
            print(f"  {name:<18}{difference:.1e}")
