"""Counts how often the host waits for a GPU, for our models and the stock mmdet detectors.

    python tools/benchmark_waits.py dsgg sgtr-plus panoptic

It runs on the tests' pretend GPU, so it needs none. The counts do not depend on the image size.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", help="as for benchmark.py")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--lines", action="store_true", help="list the source lines that wait")
    args = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    import_module("tests.helpers.pretend_gpu").install()  # Before torch is imported.
    import torch
    from benchmark_models import MODELS, batch, build_ours, build_stock

    if args.batch_size < 1 or not set(args.models) <= set(MODELS):
        parser.error(f"--batch-size must be positive, and the models are {', '.join(MODELS)}")
    counting_waits = import_module("tests.helpers.pretend_cuda").counting_waits
    print(
        "| Model | Side | Step: reads | Blocking uploads | Prediction: reads | Blocking uploads |"
    )
    print("|---|---|--:|--:|--:|--:|")
    for name in args.models:
        for side, build in ("stock", build_stock), ("ours", build_ours):
            model, optimiser = build(name, True, "cuda")
            with counting_waits() as step:
                model.train_step(batch(name, args.batch_size, 96, 128), optimiser)
            with counting_waits() as prediction, torch.no_grad():
                model.eval().test_step(batch(name, args.batch_size, 96, 128))
            counts = [kind.total() for w in (step, prediction) for kind in (w.reads, w.uploads)]
            print(f"| {name} | {side} | {' | '.join(map(str, counts))} |", flush=True)
            if args.lines:
                print(f"Step: {step}\nPrediction: {prediction}", file=sys.stderr)


if __name__ == "__main__":
    main()
