"""`mmsgg train`."""

import argparse

from mmsgg.cli.options import add_config_arguments, add_launcher_arguments, read_config
from mmsgg.cli.output import print_result, say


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
    from mmengine.dist import is_main_process

    from mmsgg.engine import training
    from mmsgg.engine.result import describe_choice

    cfg = read_config(args, args.launcher)
    if args.resume:
        cfg.resume = True if args.resume == "auto" else args.resume
    if args.amp:
        training.use_mixed_precision(cfg)
    if args.auto_scale_lr:
        training.scale_learning_rate(cfg)
    if args.smoke:
        training.shorten_to_smoke_test(cfg)
    result = training.train(cfg, args.overwrite)
    print_result(result)
    if is_main_process() and (notes := describe_choice(result)):
        say(f"\n{notes}")
