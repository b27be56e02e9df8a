"""Trains configs over several seeds, skipping finished runs, and writes one table."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mmsgg.cli.options import read_config
from mmsgg.errors import InputError, NonFiniteError


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="files or shipped names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/ablation"), metavar="D")
    parser.add_argument("--data", metavar="DIR", help="a data set folder, for every config")
    parser.add_argument("--metrics", nargs="+", metavar="NAME", help="the table's columns")
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="K=V", help="for all"
    )
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    from mmsgg.apis import ablation

    configs = {}
    for config in args.configs:
        shared = {**vars(args), "config": config, "launcher": "none", "work_dir": None}
        cfg = read_config(argparse.Namespace(**shared))
        if (name := Path(cfg.filename).stem) in configs:
            raise InputError(f"{config}: two configs are called {name}, and would share a folder")
        configs[name] = cfg
    rows = ablation.ablate(configs, args.seeds, args.work_dir, args.metrics or ablation.METRICS)
    print(f"\n{ablation.markdown(rows)}\nWritten to table.md and table.csv in {args.work_dir}")


def main(argv: Sequence[str] | None = None) -> None:
    try:
        run(parse(argv))
    except (InputError, NonFiniteError, OSError) as error:
        sys.exit(f"ablate: error: {error}")


if __name__ == "__main__":
    main()
