"""`mmsgg test`."""

import argparse

from mmsgg.cli.options import add_config_arguments, add_launcher_arguments, read_config
from mmsgg.cli.output import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_launcher_arguments(parser)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a model file or a checkpoint")
    parser.add_argument("--split", choices=["train", "val", "test"], help="default: test, else val")
    parser.add_argument("--out", metavar="PRED.jsonl", help="write the predictions")
    parser.add_argument("--show-dir", metavar="D", help="draw predictions beside the ground truth")
    parser.add_argument("--fast", action="store_true", help="bf16, or on a CPU without it int8")


def run(args: argparse.Namespace) -> None:
    from mmsgg.engine.testing import score

    options = args.split, args.out, args.show_dir, args.fast
    print_result(score(read_config(args, args.launcher), args.checkpoint, *options))
