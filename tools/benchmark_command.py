"""Times `mmsgg predict` with the built-in model, beside one pass of OWL-ViT in `transformers`.

    OMP_NUM_THREADS=1 python tools/benchmark_command.py PHOTOGRAPHS [--extremes]

Times are CPU seconds of whole processes, with warm caches. Each is the median of the rounds.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from mmsgg.inference.inputs import find_pictures
from mmsgg.inference.words.vocabulary import shipped

ONE, MANY, DRAWN = "The whole command for one photograph", "many", "drawn"
MISTAKES = {
    "A mistaken option is reported": "--top-k 0",
    "A missing model file is reported": "--model missing.safetensors",
}


@cache
def _stock_model() -> Any:
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    # The default sizes are those of ViT-B/32.
    return OwlViTForObjectDetection(OwlViTConfig()).eval().requires_grad_(False)


def yardstick() -> float:
    """The seconds of one fp32 pass of the image side."""
    import torch

    model, images = _stock_model(), torch.randn(1, 3, 768, 768)
    start = time.process_time()
    model.image_embedder(images)
    return time.process_time() - start


def predict(arguments: list, folder: Path) -> tuple[float, float, int]:
    """The command's seconds, its peak memory in GB, and its exit status."""
    command = [sys.executable, "-m", "mmsgg", "predict", *map(str, arguments)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as process:
        _, status, used = os.wait4(process.pid, 0)
    unit = 1 if sys.platform == "darwin" else 1024
    return used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 1e9, status


def extremes(photograph: Path, folder: Path) -> dict[str, list]:
    """The arguments of the largest inputs that users are likely to give."""
    words = itertools.product(["red", "old", "wet", "big"], shipped("oiv6").entities)
    names = [" ".join(each) for each in words][:2000]
    cases: dict[str, list] = {"2,000 class names": [photograph, "--classes", *names]}
    with Image.open(photograph) as image:
        image.convert("RGB").resize((3840, 2160)).save(large := folder / "4k.jpg")
    cases |= {"A 4K photograph": [large], "A 4K photograph, drawn": [large, "--out", "o", "--draw"]}
    for count, name in (128, "128 given boxes"), (300, "300 given boxes are reported"):
        boxes = [[10 * i, 5 * i, 10 * i + 500, 5 * i + 400] for i in range(count)]
        record = {"image_id": large.name, "file_name": large.name, "width": 3840, "height": 2160}
        record |= {"entities": [{"label": "box", "bbox": box} for box in boxes], "relations": []}
        (path := folder / f"{count}.jsonl").write_text(json.dumps(record))
        cases[name] = [large, "--boxes", path]
    return cases


def measure(args: argparse.Namespace, folder: Path) -> None:
    paths = [Path(str(each.content)).resolve() for each in find_pictures(args.images)[: args.limit]]
    many = [*paths, "--out", "o"]
    cases: dict[str, list] = {ONE: paths[:1], MANY: many, DRAWN: [*many, "--draw"]}
    cases |= {name: [paths[0], *options.split()] for name, options in MISTAKES.items()}
    cases |= extremes(paths[0], folder) if args.extremes else {}
    rounds = []
    # The yardstick has a process of its own, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for _ in range(1 + args.repeats):
            rows = {"Yardstick": (pool.submit(yardstick).result(), 0.0)}
            for name, arguments in cases.items():
                seconds, peak, status = predict(arguments, folder)
                if bool(status) != name.endswith("reported"):
                    sys.exit(f"{name}: mmsgg predict ended with status {status}")
                rows[name] = seconds, peak
            (plain, peak), (drawn, drawn_peak) = rows.pop(MANY), rows.pop(DRAWN)
            rows["Each further photograph"] = (plain - rows[ONE][0]) / (len(paths) - 1), peak
            rows["`--draw`, extra for each"] = (drawn - plain) / len(paths), drawn_peak
            rounds.append(rows)
    print("| Case | Seconds | Of the yardstick | Peak GB |\n|---|--:|--:|--:|")
    for name in rounds[0]:
        seconds, peak = (median(rows[name][i] for rows in rounds[1:]) for i in range(2))
        share = median(rows[name][0] / rows["Yardstick"][0] for rows in rounds[1:])
        print(f"| {name} | {seconds:.2f} | {share:.2f} | {f'{peak:.2f}' if peak else ''} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", help="a folder or a glob with at least two photographs")
    parser.add_argument("--limit", type=int, default=10, help="how many of them")
    parser.add_argument("--repeats", type=int, default=3, help="rounds after the first")
    parser.add_argument("--extremes", action="store_true", help="also the largest likely inputs")
    args = parser.parse_args()
    if min(args.limit, len(find_pictures(args.images))) < 2 or args.repeats < 1:
        parser.error("it needs two photographs and one round")
    with TemporaryDirectory() as folder:
        measure(args, Path(folder))


if __name__ == "__main__":
    main()
