"""`mmsgg demo`."""

import argparse
from pathlib import Path

from mmsgg.cli.options import add_device_argument
from mmsgg.cli.output import print_result

OWN_FOLDER = Path("work_dirs", "demo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", type=Path, metavar="D", help=f"default: {OWN_FOLDER}, which each demo reuses"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run in D")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    print("Generating scenes of shapes, then training DSGG on them from nothing.", flush=True)
    from mmsgg.experiments.demo import PICTURES, SCENES, run_demo

    work_dir = args.work_dir or OWN_FOLDER
    result, baseline = run_demo(work_dir, args.overwrite or not args.work_dir, args.device)
    print_result(result)
    print(f"\n{'On held-out scenes':<62} R@20  mR@20")
    for name, scores in (
        ("DSGG, from the pixels", result),
        ("Each label pair's commonest predicate, given the true boxes", baseline),
    ):
        print(f"{name:<62}{scores['R@20']:5.1f}  {scores['mR@20']:5.1f}")
    print(f"\nDrawn graphs: {work_dir / PICTURES}\nModel: {work_dir / 'model.safetensors'}")
    print(f"Data: {work_dir / SCENES}")
