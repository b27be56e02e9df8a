"""`mmsgg predict`."""

import argparse
import json
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from mmsgg.cli import predict_files
from mmsgg.cli.output import say
from mmsgg.cli.own_code import add_import_argument, import_own_code
from mmsgg.errors import InputError
from mmsgg.graph.exports import JSONL, one_line
from mmsgg.graph.files import is_ours

if TYPE_CHECKING:
    from mmsgg.inference.inferencer import SceneGraphInferencer
    from mmsgg.inference.inputs import Source
    from mmsgg.inference.prediction import Prediction

# With --out, only a run this short is also printed, and only so many lines of each graph.
PRINTED_IMAGES, PRINTED_LINES = 3, 21


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, folders or globs")
    parser.add_argument("--json", action="store_true", help="print each graph as a line of JSON")
    add_model_arguments(parser, "default: the built-in model")

    add = parser.add_argument_group("relations", "The default is a short, tidy graph.").add_argument
    add("--top-k", type=int, metavar="K", help="the best K triplets as they are, with no cut-off")
    add("--threshold", type=float, metavar="T", help="those that score at least T")
    add("--classes", nargs="+", metavar="NAME", help="those between entities of these classes")
    add("--predicates", nargs="+", metavar="NAME", help="those with these predicates")
    add(
        "--tidy",
        action=argparse.BooleanOptionalAction,
        help="merge duplicate entities and keep one predicate a pair; default: unless --top-k",
    )
    add("--boxes", type=Path, metavar="FILE", help="those among the boxes of this annotation file")

    predict_files.add_file_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    """The options of `load_inferencer`."""
    parser.add_argument(
        "--model", metavar="M", help=f"a model file, a checkpoint or an ONNX file; {purpose}"
    )
    add_import_argument(parser)
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default: by image size")
    parser.add_argument(
        "--fast", action=argparse.BooleanOptionalAction, help="bf16 where the hardware has it"
    )


def load_inferencer(args: argparse.Namespace) -> "SceneGraphInferencer":
    """The slow step, which comes after every check that needs no model."""
    from mmsgg.inference.inferencer import SceneGraphInferencer

    if args.imports:
        import_own_code(args.imports)
    return SceneGraphInferencer(args.model, args.device, args.batch_size, fast=args.fast)


def run(args: argparse.Namespace) -> int:
    predict_files.check_file_arguments(args)
    sources = _sources(args)

    from mmsgg.inference.given import read_given
    from mmsgg.inference.selection import Selection

    selection = Selection(args.top_k, args.threshold, args.classes, args.predicates, args.tidy)
    given = read_given(args.boxes, sources) if args.boxes else None
    extras = {"features": args.features, "attention": args.attention}
    failed = {str(source.image_id) for source in sources}
    with predict_files.results(args, failed) if args.out else nullcontext() as results:
        graphs = load_inferencer(args).stream(sources, selection, given, on_error=_report, **extras)
        with closing(graphs):
            for graph in graphs:
                if results:
                    results.add(graph)
                _print(graph, args, len(sources))
                failed.discard(graph.key)
    if (count := len(sources) - len(failed)) and args.out and not args.json:
        drawn = f", drawn in {args.out / predict_files.DRAWINGS}" if args.draw else ""
        say(f"{count:,} graph{'s' * (count > 1)} in {args.out / JSONL}{drawn}")
    if failed:
        print(f"mmsgg: {len(failed):,} of {len(sources):,} inputs failed", file=sys.stderr)
    return int(bool(failed))


def _report(error: InputError) -> None:
    print(f"mmsgg: error: {one_line(str(error))}", file=sys.stderr)


def _print(graph: "Prediction", args: argparse.Namespace, images: int) -> None:
    if args.json:
        print(json.dumps(graph.to_dict()), flush=True)
    elif not args.out:
        say(str(graph))
    elif images <= PRINTED_IMAGES:
        say("\n".join(str(graph).splitlines()[:PRINTED_LINES]))


def _sources(args: argparse.Namespace) -> list["Source"]:
    """Each image once, without the drawings that earlier runs left in the output folder."""
    from mmsgg.inference.inputs import find_pictures, is_picture

    out = args.out.resolve() if args.out and args.out.is_dir() else None

    def wanted(name: str) -> bool:
        drawn = out and Path(name).resolve().is_relative_to(out) and is_ours(Path(name))
        return not drawn and is_picture(name)

    sources = {source.image_id: source for source in find_pictures(args.inputs, wanted)}
    if not sources:
        raise InputError(f"there is no image in {', '.join(args.inputs)}")
    return list(sources.values())
