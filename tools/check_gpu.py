"""Runs every check that needs a GPU, and writes a report. It needs no network and no data set.

    make test-gpu

The tiny models leave a GPU mostly idle, so their checks run side by side, each worker in a process
of its own. The real-size steps are then timed alone.
"""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from mmengine.config import DictAction

CONFIGS = Path(__file__).resolve().parents[1] / "configs"
MODEL = "model.safetensors"
PRECISIONS = ("fp32", "bf16", "fp16")
PAPERS = ("dsgg", "sgtr", "sgtr-plus", "reltr", "egtr", "panoptic", "swin-b", "swin-l")
TIMING_SHARE = 0.3  # Of the time limit, which the tiny models leave for the real-size steps.


def tiny_configs() -> list[str]:
    """Every method's config for the built-in scenes."""
    return sorted(path.stem for path in CONFIGS.glob("*/*_tiny_shapes*.py"))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--out", type=Path, default=Path("work_dirs/test-gpu"), help="gets a folder for this run")
    add("--configs", nargs="+", default=tiny_configs(), help="default: every tiny config")
    add("--papers", nargs="*", choices=PAPERS, default=PAPERS, help="whose steps to time")
    add("--size", nargs=2, type=int, default=[800, 1344], metavar=("H", "W"))
    add("--repeats", type=int, default=3, help="timed steps")
    add("--workers", type=int, default=min(8, os.cpu_count() or 1), help="1.5 GB of memory each")
    add("--minutes", type=float, default=7.5, help="checks that have not ended by then fail")
    add("--cfg-options", nargs="+", action=DictAction, default={}, help="for the runs that learn")
    args = parser.parse_args(argv)
    if min(args.repeats, args.workers, args.minutes, *args.size) <= 0:
        parser.error("--repeats, --workers, --minutes and --size must be positive")
    return args


def call(log: Path, check: str, *arguments: Any) -> tuple[bool, Any]:
    """Runs a function of gpu_checks.py in a worker: whether it passed, and its result or fault."""
    # Left open, since MMEngine's loggers keep the stream that they were made with.
    stream = log.open("a", buffering=1)
    with redirect_stdout(stream), redirect_stderr(stream):
        try:
            return True, getattr(import_module("gpu_checks"), check)(*arguments)
        except Exception as error:
            traceback.print_exc()
            return False, f"{type(error).__name__}: {error}"


@contextmanager
def workers(count: int, initializer: Callable | None) -> Iterator[ProcessPoolExecutor]:
    """A pool that ends at once, whatever its workers are still doing."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer)
    try:
        yield pool
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


class Report:
    """The table of checks, which is printed as it grows."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.end = folder, time.monotonic() + seconds
        self.lines: list[str] = []
        self.failures = 0

    def write(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)
        (self.folder / "report.md").write_text("\n".join(self.lines) + "\n")

    def start(self, pool: ProcessPoolExecutor, title: str, *check: Any) -> tuple[str, Future]:
        try:
            return title, pool.submit(call, self.folder / f"{title.replace(' ', '_')}.log", *check)
        except RuntimeError as error:  # A worker has crashed.
            (future := Future[Any]()).set_exception(error)
            return title, future

    def add(self, title: str, future: Future, spare: float = 0.0) -> None:
        """Waits for a check until `spare` seconds before the time limit."""
        try:
            passed, result = future.result(max(0.0, self.end - spare - time.monotonic()))
        except TimeoutError:
            passed, result = False, "it did not end in time; raise --minutes"
        except RuntimeError as error:
            passed, result = False, f"a worker crashed: {error}"
        self.failures += not passed
        result = " ".join(result.replace("|", "/").split())
        self.write(f"| {title} | {'ok' if passed else '**FAILED**'} | {result} |")


def check_tiny_models(report: Report, pool: Any, gpus: int, args: argparse.Namespace) -> None:
    folder, spare = report.folder, 60 * args.minutes * TIMING_SHARE * bool(args.papers)
    # The longest go first.
    learning = {
        name: report.start(pool, f"{name} learns", "learn", name, folder / name, args.cfg_options)
        for name in args.configs
    }
    others = []
    for name in args.configs:
        for precision in PRECISIONS:
            run = "run_in_precision", name, precision, folder / f"{name}_{precision}"
            others.append(report.start(pool, f"{name} in {precision}", *run))
    for name, started in learning.items():
        report.add(*started, spare)
        check = "compare_with_cpu", name, folder / name
        others.append(report.start(pool, f"{name} equals the CPU", *check))
        if name == args.configs[0]:
            ranks = "run_on_every_gpu", name, folder / name / MODEL, gpus, folder / "ranks"
            others.append(report.start(pool, "NCCL on every GPU", *ranks))
    for started in others:
        report.add(*started, spare)


def main(argv: Sequence[str] | None = None, initializer: Callable | None = None) -> int:
    """Returns the exit status. `initializer` runs in each worker, before torch is imported."""
    args = parse(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix=time.strftime("%Y%m%d_%H%M%S_"), dir=args.out))
    report = Report(folder, 60 * args.minutes)
    with workers(args.workers, initializer) as pool:
        passed, machine = report.start(pool, "machine", "describe_machine")[1].result()
        if not passed or not machine[0]:
            print(
                f"mmsgg: error: torch finds no CUDA GPU ({machine[1] if passed else machine})",
                file=sys.stderr,
            )
            return 1
        report.write(
            f"# GPU checks\n\n{machine[1]}\n\n| Check | Result | Measured |\n|---|---|---|"
        )
        check_tiny_models(report, pool, machine[0], args)
    with workers(1, initializer) as pool:
        for name in args.papers:
            check = "time_steps", name, tuple(args.size), args.repeats
            report.add(*report.start(pool, f"{name} step", *check))
    report.write(f"\n{report.failures} failed. The report and each check's log are in {folder}")
    return int(report.failures > 0)


if __name__ == "__main__":
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    sys.exit(main())
