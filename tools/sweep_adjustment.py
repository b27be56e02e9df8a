"""Scores a model at many weights of logit adjustment, and plots recall against mean recall."""

import argparse
import math
import sys
from collections.abc import Sequence

from mmsgg.cli import exit_status
from mmsgg.cli.options import add_config_arguments, read_config
from mmsgg.errors import InputError

COLUMNS = [f"{name}@{k}" for name in ("R", "mR") for k in (20, 50, 100)]


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a model file or a checkpoint")
    parser.add_argument("--taus", nargs="+", type=float, metavar="T", help="default: 0 to 1")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    if not all(map(math.isfinite, args.taus or ())):
        raise InputError("--taus takes finite numbers")

    from mmsgg.engine import runs
    from mmsgg.experiments import sweep
    from mmsgg.graph.files import replacing
    from mmsgg.visualization.tradeoff import plot_tradeoff

    cfg = read_config(args)
    results = sweep.sweep_adjustment(cfg, args.checkpoint, args.taus or sweep.TAUS, args.split)
    if any(result.get(name) is None for result in results.values() for name in COLUMNS):
        raise InputError(f"the {args.split} split has no relations to recall")
    rows = [["tau", *COLUMNS]]
    rows += [[f"{tau:g}", *(f"{r[name]:.2f}" for name in COLUMNS)] for tau, r in results.items()]
    table = runs.work_dir(cfg) / sweep.FOLDER / f"{args.split}.csv"
    with replacing(table) as partial:
        partial.write_text("".join(",".join(row) + "\n" for row in rows))
    plot_tradeoff(results, table.with_suffix(".png"))
    print("", *("".join(f"{cell:>8}" for cell in row) for row in rows), sep="\n")
    print(f"\nWritten to {table} and {table.with_suffix('.png')}")


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(run, parse(argv))


if __name__ == "__main__":
    sys.exit(main())
