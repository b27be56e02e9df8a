"""The options of the commands and tools that read a config."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from mmsgg.cli.own_code import add_import_argument, import_own_code
from mmsgg.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """One config, its work folder, and the changes to it."""
    parser.add_argument(
        "config", metavar="CONFIG", help="a config file, or a shipped config's name"
    )
    parser.add_argument("--work-dir", metavar="D", help="default: work_dirs/ and the config's name")
    add_change_arguments(parser)


def add_change_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="DIR", help="a data set folder, in any supported format")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="set config values, as in train_cfg.max_epochs=5",
    )
    add_import_argument(parser)


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=_device, help="cpu, cuda or cuda:N; default: cuda if there is a GPU"
    )


def _device(name: str) -> str:
    # Before torch is loaded, so that not even a look at the GPUs can fail or take their memory.
    if name == "cpu" and "torch" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return name


def add_launcher_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_argument(parser)
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes of a distributed run",
    )
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def read_config(args: argparse.Namespace, launcher: str = "none") -> "Config":
    """The config that the options of `add_config_arguments` describe."""
    cfg = changed_config(args.config, args)
    cfg.launcher = launcher
    if args.work_dir:
        cfg.work_dir = args.work_dir
    return cfg


def changed_config(config: str, args: argparse.Namespace) -> "Config":
    """A config under the options of `add_change_arguments`."""
    from mmsgg.config.loading import load_config
    from mmsgg.engine.runs import use_data

    import_own_code(args.imports)
    cfg = load_config(config, _overrides(args.cfg_options))
    if missing := [key for key in ("model", "runner_type") if not cfg.get(key)]:
        raise InputError(
            f"{config} is not a whole mmsgg config: it has no {missing[0]}. Start it from a "
            'shipped one, as in _base_ = "dsgg_r50_finetune"'
        )
    if getattr(args, "device", None):
        cfg.device = args.device
    if args.data:
        use_data(cfg, args.data)
    return cfg


def _overrides(options: list[str]) -> dict:
    from mmengine.config import DictAction

    for option in options:
        if "=" not in option:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}")
    parsed = argparse.Namespace(overrides=None)
    try:
        DictAction([], "overrides")(None, parsed, options)
    except AssertionError as error:
        raise InputError(f"--cfg-options: {error}") from error
    return parsed.overrides
