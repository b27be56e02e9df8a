"""Times our models beside the stock mmdet detectors, which predict no relations.

    OMP_NUM_THREADS=1 python tools/benchmark.py dsgg sgtr-plus panoptic --work infer train

All have random weights, and get the same images. Each side has a process of its own, so that
peak memory is its own and no setting of ours reaches the stock detector. They take turns, step by
step. Times are CPU seconds, or on a GPU wall seconds.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

import torch
from benchmark_models import MODELS, batch, build_ours, build_stock

from mmsgg.cli.process import tune_process
from mmsgg.inference.postprocessing import Postprocessor
from mmsgg.models.accelerate.int8 import Int8
from mmsgg.models.accelerate.precision import fast_mode, has_fast_bf16

SIDES = ("stock", "stock-bf16", "ours", "ours-fast")
# The first of these names that a model has is its stage.
STAGES = {
    "backbone": ["backbone"],
    "encoder": ["encoder", "panoptic_head.pixel_decoder"],
    "relation head": ["relation_head"],
}


class Side:
    """One model at one precision, which times its own steps."""

    def __init__(self, side: str, name: str, work: str, args: argparse.Namespace) -> None:
        torch.manual_seed(0)
        if side == "ours-fast":  # As the commands run it.
            tune_process()
        self.side, self.name, self.args = side, name, args
        build = build_ours if side.startswith("ours") else build_stock
        self.model, self.optimiser = build(name, work == "train", args.device)
        self.int8 = None if work == "train" else Int8(self.model)
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        parts = dict(getattr(self.model, "detector", self.model).named_modules())
        parts |= dict(self.model.named_children())
        for stage, names in STAGES.items():
            for part in [parts[each] for each in names if each in parts][:1]:
                part.forward = self.timed(stage, part.forward)
        # On the class, which no other side shares in this process.
        Postprocessor.__call__ = self.timed("decoding", Postprocessor.__call__)  # type: ignore[method-assign]

    def clock(self) -> float:
        if self.args.device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def timed(self, stage: str, function: Callable) -> Callable:
        def run(*args: Any, **kwargs: Any) -> Any:
            start, result = self.clock(), function(*args, **kwargs)
            self.seconds[stage] += self.clock() - start
            return result

        return run

    def precision(self) -> AbstractContextManager:
        if self.side == "stock-bf16":
            return torch.autocast(self.args.device, torch.bfloat16)
        return fast_mode(self.args.device, self.int8) if self.side == "ours-fast" else nullcontext()

    def run(self, data: dict) -> None:
        model = self.model
        if not model.training:
            with torch.no_grad(), self.precision():
                model.test_step(data)
            return
        with self.precision():
            losses = model(**model.data_preprocessor(data, True), mode="loss")
        self.timed("backward", model.parse_losses(losses)[0].backward)()
        self.timed("optimiser", self.optimiser.step)()
        self.optimiser.zero_grad()

    def step(self) -> dict[str, float]:
        """The seconds of each stage, of the "rest" and in "all"."""
        data = batch(self.name, self.args.batch_size, *self.args.size)
        self.seconds.clear()
        self.timed("all", self.run)(data)
        return {**self.seconds, "rest": 2 * self.seconds["all"] - sum(self.seconds.values())}

    def peak(self) -> float:
        """The most memory that this side has held, in gigabytes."""
        if self.args.device == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9

    def profile(self) -> str:
        with torch.profiler.profile() as profiler:
            self.step()
        key = "self_cpu_time_total" if self.args.device == "cpu" else "self_device_time_total"
        return profiler.key_averages().table(sort_by=key, row_limit=25)


_side: Side  # In each worker process.


def _start(*arguments: Any) -> None:
    global _side
    _side = Side(*arguments)


def _call(method: str) -> Any:
    return getattr(_side, method)()


def measure(name: str, work: str, args: argparse.Namespace) -> None:
    """Prints a row for each side."""
    # Forking saves each side the imports, but CUDA does not survive it.
    context = multiprocessing.get_context("fork" if args.device == "cpu" else "spawn")
    with ExitStack() as stack:
        pools = {
            side: stack.enter_context(
                ProcessPoolExecutor(1, context, _start, (side, name, work, args))
            )
            for side in args.sides
        }
        rounds = [
            {side: pool.submit(_call, "step").result() for side, pool in pools.items()}
            for _ in range(args.warm_up + args.repeats)
        ][args.warm_up :]
        for side, pool in pools.items():
            cells = _cells([each[side] for each in rounds], [r[args.sides[0]] for r in rounds])
            peak = pool.submit(_call, "peak").result()
            print(f"| {name} | {work} | {side} | {cells} | {peak:.1f} |", flush=True)
        for side, pool in pools.items() if args.profile else ():
            report = pool.submit(_call, "profile").result()
            args.profile.mkdir(parents=True, exist_ok=True)
            (args.profile / f"{name}-{work}-{side}.txt").write_text(report)


def _cells(steps: list[dict], yardstick: list[dict]) -> str:
    """The seconds, their ratio to the yardstick's in the same round, and the stages."""
    ratios = [own["all"] / other["all"] for own, other in zip(steps, yardstick, strict=True)]
    spreads = [
        f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"
        for values in ([step["all"] for step in steps], ratios)
    ]
    stages = [f"{s} {median(step[s] for step in steps):.3f}" for s in steps[0] if s != "all"]
    return " | ".join([*spreads, ", ".join(stages)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("models", nargs="+", choices=MODELS)
    add("--work", nargs="+", choices=["infer", "train"], default=["infer"])
    add("--sides", nargs="+", choices=SIDES, default=SIDES, help="ratios are to the first")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--size", nargs=2, type=int, default=[600, 1000], metavar=("H", "W"))
    add("--batch-size", type=int, default=1)
    add("--repeats", type=int, default=5)
    add("--warm-up", type=int, default=1, help="steps that are not timed")
    add("--profile", type=Path, metavar="D", help="gets each side's time by operator")
    args = parser.parse_args()
    if min(args.repeats, args.batch_size, *args.size) < 1 or args.warm_up < 0:
        parser.error("--repeats, --batch-size and --size must be positive, --warm-up at least 0")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU")
    if args.device == "cpu" and not has_fast_bf16("cpu") and "stock-bf16" in args.sides:
        print("This CPU would emulate bf16, so the side stock-bf16 is left out.", file=sys.stderr)
        args.sides = [side for side in args.sides if side != "stock-bf16"]
    print("| Model | Work | Side | Median s (range) | Ratio (range) | Stages, s | Peak GB |")
    print("|---|---|---|--:|--:|---|--:|", flush=True)
    for name in args.models:
        for work in args.work:
            measure(name, work, args)


if __name__ == "__main__":
    main()
