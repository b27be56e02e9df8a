"""`mmsgg train`."""

import argparse

from mmsgg.cli.options import add_config_arguments, add_launcher_arguments, read_config
from mmsgg.cli.output import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_launcher_arguments(parser)
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the work folder's latest",
    )
    earlier.add_argument(
        "--overwrite", action="store_true", help="replace the folder's earlier run"
    )
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument("--smoke", action="store_true", help="a few steps and a short validation")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size"
    )


def run(args: argparse.Namespace) -> None:
    from mmsgg.engine import training

    cfg = read_config(args, args.launcher)
    if args.resume:
        cfg.resume = True if args.resume == "auto" else args.resume
    if args.amp:
        training.use_mixed_precision(cfg)
    if args.auto_scale_lr:
        training.scale_learning_rate(cfg)
    if args.smoke:
        training.shorten_to_smoke_test(cfg)
    print_result(training.train(cfg, args.overwrite))
