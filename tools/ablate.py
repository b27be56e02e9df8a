"""Trains configs over several seeds, skipping finished runs, and writes one table."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mmsgg.cli import exit_status
from mmsgg.cli.options import add_change_arguments, changed_config
from mmsgg.errors import InputError


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="files or shipped names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/ablation"), metavar="D")
    parser.add_argument(
        "--metrics", nargs="+", metavar="NAME", help="columns; default: the papers' scores"
    )
    add_change_arguments(parser)
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    from mmsgg.experiments import ablation
    from mmsgg.experiments.ablation_table import markdown

    configs = {}
    for config in args.configs:
        cfg = changed_config(config, args)
        cfg.launcher = "none"
        if (name := Path(cfg.filename).stem) in configs:
            raise InputError(f"{config}: two configs are called {name}, and would share a folder")
        configs[name] = cfg
    rows = ablation.ablate(configs, args.seeds, args.work_dir, args.metrics)
    print(f"\n{markdown(rows)}\nWritten to table.md and table.csv in {args.work_dir}")


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(run, parse(argv))


if __name__ == "__main__":
    sys.exit(main())
