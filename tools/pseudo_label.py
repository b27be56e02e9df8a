"""Copies a data set, adding to its training split the relations that a trained model is sure of."""

import argparse
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmsgg.cli import exit_status
from mmsgg.cli.process import tune_process
from mmsgg.errors import InputError
from mmsgg.experiments.pseudo_labels import pseudo_label
from mmsgg.formats.convert import convert
from mmsgg.formats.source import Source, read
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.predictions import read_predictions


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", metavar="DATA", type=Path, help="a data set folder, in any format")
    add("model", metavar="MODEL", type=Path, help="a model file, or its .jsonl for the train split")
    add("--out", required=True, type=Path, help="a new folder, which links to the images")
    add("--threshold", type=float, help="default: the median score of the labelled relations")
    return parser.parse_args(argv)


def predictions(model: Path, labels: Annotations) -> Iterable[SceneGraph]:
    if model.name.lower().endswith((".jsonl", ".jsonl.gz")):
        return (graph for _, graph in read_predictions(model))
    from mmsgg.inference.inferencer import SceneGraphInferencer
    from mmsgg.inference.inputs import Source as Image
    from mmsgg.inference.selection import Selection

    images = [Image(labels.key(row), str(labels.picture_path(row))) for row in range(len(labels))]
    return SceneGraphInferencer(model).stream(images, Selection(full=True))


def run(args: argparse.Namespace) -> None:
    if args.threshold is not None and not (math.isfinite(args.threshold) and args.threshold > 0):
        raise InputError(f"--threshold must be a positive number, not {args.threshold}")
    if args.out.exists() and (not args.out.is_dir() or any(args.out.iterdir())):
        raise InputError(f"{args.out}: it exists already; remove it or choose another --out")
    source = Source(args.data)
    # Images that are held out for validation become a split, and keep their own labels.
    parts = {s: read(args.data, s, filters=source.benchmark_filters(s)) for s in source.splits}
    if "train" not in parts:
        raise InputError(f"{args.data}: it has no train split, only {', '.join(parts)}")
    labels = parts["train"]
    parts["train"], threshold = pseudo_label(
        labels, predictions(args.model, labels), args.threshold
    )
    convert(parts, args.out, "link")
    before, after = (int(each.predicate_counts().sum()) for each in (labels, parts["train"]))
    print(
        f"Added {after - before:,} model-labelled relations to the {before:,} of the train split, "
        f"with scores of at least {threshold:.3g}. Train on them with --data {args.out}"
    )


def main(argv: Sequence[str] | None = None) -> int:
    tune_process()
    return exit_status(run, parse(argv))


if __name__ == "__main__":
    sys.exit(main())
