"""The options that `train` and `test` share with MMDetection's scripts."""

import argparse
from typing import TYPE_CHECKING

from mmsgg.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a config file, or a shipped config's name"
    )
    parser.add_argument("--data", metavar="DIR", help="a data set folder, in any supported format")
    parser.add_argument("--work-dir", metavar="D", help="default: work_dirs/ and the config's name")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="set config values, as in train_cfg.max_epochs=5",
    )
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes of a distributed run",
    )
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def read_config(args: argparse.Namespace) -> "Config":
    """The config that the arguments describe."""
    from mmengine.config import DictAction

    from mmsgg.apis.configs import load_config
    from mmsgg.apis.runs import use_data

    for option in args.cfg_options:
        if "=" not in option:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}")
    parsed = argparse.Namespace(overrides=None)
    try:
        DictAction([], "overrides")(None, parsed, args.cfg_options)
    except AssertionError as error:
        raise InputError(f"--cfg-options: {error}") from error
    cfg = load_config(args.config, parsed.overrides)
    if missing := [key for key in ("model", "runner_type") if not cfg.get(key)]:
        raise InputError(
            f"{args.config} is not a whole mmsgg config: it has no {missing[0]}. Start it from a "
            'shipped one, as in _base_ = "dsgg_r50_finetune"'
        )
    cfg.launcher = args.launcher
    if args.data:
        use_data(cfg, args.data)
    if args.work_dir:
        cfg.work_dir = args.work_dir
    return cfg


def print_result(result: dict) -> None:
    """Prints a run's scores, once however many processes it has."""
    from mmengine.dist import is_main_process

    from mmsgg.evaluation import format_result

    if is_main_process():
        print(f"\nScores on the {result['split']} split\n{format_result(result)}")
