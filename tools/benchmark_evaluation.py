"""Times `mmsgg evaluate` on generated files, beside `json.loads` alone on the same lines.

    python tools/benchmark_evaluation.py boxes masks --scale 0.1 1 10

Scale 1 has as many images as the test split of Visual Genome (boxes) or PSG (masks). The files
repeat a pool of generated images under new ids; the evaluator caches nothing between lines.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from mmsgg import masks
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary, write_annotations

HEIGHT, WIDTH = 480, 640
TRUE_ENTITIES, TRUE_TRIPLETS = 12, 7


@dataclass(frozen=True)
class Case:
    images: int
    pool: int
    entities: int
    triplets: int
    protocols: tuple[str, ...]
    masks: bool = False


CASES = {
    "boxes": Case(26_446, pool=200, entities=100, triplets=300, protocols=("vg", "oiv6")),
    "masks": Case(
        2_177, 20, entities=20, triplets=100, protocols=("psg", "psg-strict"), masks=True
    ),
}
CLASSES = [f"entity {i}" for i in range(150)]
PREDICATES = [f"predicate {i}" for i in range(50)]


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    starts = rng.uniform(0, 0.6, (count, 2))
    return np.hstack([starts, starts + rng.uniform(0.08, 0.4, (count, 2))]) * ([WIDTH, HEIGHT] * 2)


def entities(boxes: np.ndarray, labels: np.ndarray, with_masks: bool) -> list[Entity]:
    """Entities whose masks are ellipses with ragged edges, which take more runs than smooth."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    result = []
    for (x1, y1, x2, y2), label in zip(boxes.round(2).tolist(), labels, strict=True):
        result.append(Entity(CLASSES[label], (x1, y1, x2, y2)))
        if with_masks:
            radius = ((2 * x - x1 - x2) / (x2 - x1)) ** 2 + ((2 * y - y1 - y2) / (y2 - y1)) ** 2
            result[-1].mask = masks.encode(radius <= 0.9 + 0.1 * np.sin(x / 3) * np.sin(y / 3))
    return result


def generate(case: Case, rng: np.random.Generator) -> tuple[SceneGraph, SceneGraph]:
    """Ground truth, and unsorted predictions that find some of it."""
    boxes, labels = random_boxes(rng, case.entities), rng.integers(150, size=case.entities)
    true_boxes = boxes[:TRUE_ENTITIES] + rng.uniform(-12, 12, (TRUE_ENTITIES, 4))
    triplets = rng.integers([case.entities, case.entities, 50], size=(case.triplets, 3))
    triplets[:TRUE_TRIPLETS, :2] %= TRUE_ENTITIES
    relations = [Relation(s, o, PREDICATES[p]) for s, o, p in triplets.tolist()]
    truth = SceneGraph(
        width=WIDTH,
        height=HEIGHT,
        entities=entities(true_boxes.clip(0), labels[:TRUE_ENTITIES], case.masks),
        relations=[msgspec.structs.replace(r) for r in relations[:TRUE_TRIPLETS]],
    )
    prediction = SceneGraph(entities=entities(boxes, labels, case.masks), relations=relations)
    for scored in (prediction.entities, prediction.relations):
        for item in scored:
            item.score = round(rng.random(), 7)
    return truth, prediction


def write_files(case: Case, images: int, folder: Path) -> tuple[Path, Path]:
    rng = np.random.default_rng(0)
    pool = [generate(case, rng) for _ in range(case.pool)]
    truth_file, prediction_file = folder / "truth.json", folder / "predictions.jsonl"
    # Streamed, because a child process's peak memory starts from its parent's.
    truths = (msgspec.structs.replace(pool[i % len(pool)][0], image_id=i) for i in range(images))
    write_annotations(truth_file, Vocabulary(tuple(CLASSES), tuple(PREDICATES)), truths)
    # Each line lacks its opening brace, to take an id in front.
    lines = [json.dumps(msgspec.to_builtins(prediction))[1:] for _, prediction in pool]
    with prediction_file.open("w") as text:
        text.writelines(f'{{"image_id": {i}, {lines[i % len(pool)]}\n' for i in range(images))
    return truth_file, prediction_file


def time_parsing(path: Path) -> float:
    start = time.process_time()
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
    return time.process_time() - start


def time_command(*arguments: str | Path) -> tuple[float, float]:
    """CPU seconds, start-up included, and peak megabytes of one `mmsgg evaluate`."""
    command = [sys.executable, "-m", "mmsgg", "evaluate", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--scale", nargs="+", type=float, default=[1], help="10 writes 8 GB")
    parser.add_argument("--protocol", nargs="+", help="default: both that suit the case")
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    args = parser.parse_args()
    print("| Case | Protocol | Images | CPU s | ms an image | Peak MB | `json.loads` s | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, scale in ((name, scale) for name in args.cases for scale in args.scale):
        images = max(1, round(CASES[name].images * scale))
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            truth, predictions = write_files(CASES[name], images, Path(folder))
            parsing = time_parsing(predictions)
            for protocol in args.protocol or CASES[name].protocols:
                seconds, megabytes = time_command(truth, predictions, "--protocol", protocol)
                print(
                    f"| {name} | `{protocol}` | {images:,} | {seconds:.1f} "
                    f"| {1000 * seconds / images:.2f} | {megabytes:.0f} "
                    f"| {parsing:.1f} | {seconds / parsing:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
