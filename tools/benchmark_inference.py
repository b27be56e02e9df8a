"""Times model files and ONNX files through the inferencer, and scores them, on the same images.

A model file is run in fp32 and in fast mode. Times are CPU times, from the file to the graph.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

from mmsgg import SceneGraphInferencer, formats
from mmsgg.cli.process import tune_process
from mmsgg.evaluation import Evaluator, Options


def timed(function: Callable, clock: Callable[[], float], seconds: list[float]) -> Callable:
    def run(*args: Any, **kwargs: Any) -> Any:
        start, result = clock(), function(*args, **kwargs)
        seconds.append(clock() - start)
        return result

    return run


class TimedBackend:
    """A backend that notes the CPU time of each batch."""

    def __init__(self, backend: Any, seconds: list[float]) -> None:
        vars(self).update(vars(backend), batch_pixels=backend.batch_pixels)
        self.run = timed(lambda *args: list(backend(*args)), time.thread_time, seconds)

    def __call__(self, *args: Any) -> list:
        return self.run(*args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set folder")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="val")
    parser.add_argument("--protocol", default="vg")
    parser.add_argument("--limit", type=int, default=200, help="how many images")
    parser.add_argument("--no-scores", action="store_true", help="halves the time")
    args = parser.parse_args()
    tune_process()

    truths = formats.read(args.data, args.split)
    paths = [truths.picture_path(i) for i in range(min(args.limit, len(truths)))]
    evaluator = Evaluator(truths.vocabulary, Options(args.protocol))
    for model in args.models:
        for fast in [False] if model.lower().endswith(".onnx") else [False, True]:
            infer = SceneGraphInferencer(model, "cpu", progress=False, fast=fast)
            infer(paths[-2:])  # The last, since the built-in model remembers a few images.
            whole: list[float] = []
            steps: list[float] = []
            # Images are read on another thread meanwhile, which this clock leaves out.
            infer.backend = TimedBackend(infer.backend, steps)
            timed(infer, time.process_time, whole)(paths)
            line = f"{1000 * whole[0] / len(paths):.1f} CPU ms an image"
            line += f", {sum(steps) / whole[0]:.0%} of it in the network"
            if not args.no_scores:
                graphs = enumerate(infer(paths, top_k=1000))
                result = evaluator.result([evaluator.match(truths[i], g) for i, g in graphs])
                line += "".join(f", {name} {result[name]:.2f}" for name in ("R@20", "R@100"))
            print(f"{model}{' (fast)' * fast}: {line}", flush=True)


if __name__ == "__main__":
    main()
