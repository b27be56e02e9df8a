"""`mmsgg predict`."""

import argparse
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from mmsgg.cli.output import say
from mmsgg.cli.own_code import add_import_argument, import_own_code
from mmsgg.errors import InputError
from mmsgg.graph.exports import one_line, to_csv, to_dot
from mmsgg.graph.predictions import prediction_line

if TYPE_CHECKING:
    from mmsgg.inference.inputs import Source
    from mmsgg.inference.prediction import Prediction

DRAWINGS, ATTENTION, FEATURES = "drawings", "attention", "features"
PRINTED_PICTURES, PRINTED_RELATIONS = 3, 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="pictures, folders or globs")
    parser.add_argument("--out", required=True, type=Path, metavar="D", help="gets graphs.jsonl")
    parser.add_argument(
        "--model", metavar="M", help="a model file, a checkpoint or an ONNX file; default: built in"
    )
    add_import_argument(parser)
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default: by picture size")
    parser.add_argument(
        "--fast",
        action=argparse.BooleanOptionalAction,
        help="bf16 where the hardware has it; default: for photographs on a CPU",
    )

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

    add = parser.add_argument_group("more output").add_argument
    add("--draw", action="store_true", help=f"a picture of each graph, in D/{DRAWINGS}")
    add("--attention", action="store_true", help=f"SGTR's heat maps, in D/{ATTENTION}")
    add("--csv", action="store_true", help="a row for each relation, in D/graphs.csv")
    add("--dot", action="store_true", help="Graphviz source, in D/graphs.dot")
    add("--features", action="store_true", help=f"node and edge features, in D/{FEATURES}")


def run(args: argparse.Namespace) -> int:
    sources = _sources(args)

    from mmsgg.inference.given import read_given
    from mmsgg.inference.inferencer import SceneGraphInferencer
    from mmsgg.inference.selection import Selection

    selection = Selection(args.top_k, args.threshold, args.classes, args.predicates, args.tidy)
    given = read_given(args.boxes, sources) if args.boxes else None
    import_own_code(args.imports)
    inferencer = SceneGraphInferencer(args.model, args.device, args.batch_size, fast=args.fast)
    extras = {"features": args.features, "attention": args.attention}
    graphs = inferencer.stream(sources, selection, given, on_error=_name, **extras)
    try:
        # An earlier run's files stay until there is something to put in their place.
        first = next(graphs, None)
        count = 0 if first is None else _write(chain([first], graphs), args, len(sources))
    finally:
        graphs.close()
    if count:
        drawn = f", drawn in {args.out / DRAWINGS}" if args.draw else ""
        say(f"{count:,} graph{'s' * (count > 1)} in {args.out / 'graphs.jsonl'}{drawn}")
    if count < len(sources):
        print(
            f"mmsgg: {len(sources) - count:,} of {len(sources):,} pictures failed", file=sys.stderr
        )
    return int(count < len(sources))


def _name(error: InputError) -> None:
    print(f"mmsgg: error: {one_line(str(error))}", file=sys.stderr)


def _sources(args: argparse.Namespace) -> list["Source"]:
    """Each picture once, without the drawings that an earlier run left in the output folder."""
    from mmsgg.inference.inputs import find_pictures, is_picture
    from mmsgg.visualization.saving import is_drawing

    drawn = [(args.out / d).resolve() for d in (DRAWINGS, ATTENTION) if (args.out / d).is_dir()]

    def wanted(path: str) -> bool:
        inside = any(Path(path).resolve().is_relative_to(folder) for folder in drawn)
        return is_picture(path) and not (inside and is_drawing(path))

    sources = {source.image_id: source for source in find_pictures(args.inputs, wanted)}
    if not sources:
        raise InputError(f"there is no picture in {', '.join(args.inputs)}")
    if args.out.exists() and not args.out.is_dir():
        raise InputError(f"--out names a folder, but {args.out} is a file")
    return list(sources.values())


def _write(graphs: Iterable["Prediction"], args: argparse.Namespace, total: int) -> int:
    """Writes each graph as it comes, so that an interrupted run keeps what it finished."""
    encoders = {"jsonl": prediction_line}
    if args.csv:
        encoders["csv"] = lambda graph: to_csv(graph, header=False).encode()
    if args.dot:
        encoders["dot"] = lambda graph: to_dot(graph).encode()
    args.out.mkdir(parents=True, exist_ok=True)
    count, printed = 0, []
    with ExitStack() as stack:
        files = {k: stack.enter_context((args.out / f"graphs.{k}").open("wb")) for k in encoders}
        if args.csv:  # Without the byte order mark, Excel does not read UTF-8.
            files["csv"].write(to_csv([]).encode("utf-8-sig"))
        for graph in graphs:
            for kind, file in files.items():
                file.write(encoders[kind](graph))
                file.flush()
            _write_own_files(graph, args)
            count += 1
            if total <= PRINTED_PICTURES:
                printed += str(graph).splitlines()[: PRINTED_RELATIONS + 1]
    for line in printed:
        say(line)
    return count


def _write_own_files(graph: "Prediction", args: argparse.Namespace) -> None:
    import numpy as np

    from mmsgg.graph.files import replacing
    from mmsgg.visualization.saving import path_for, save_drawing

    if args.draw:
        save_drawing(graph.draw(), args.out / DRAWINGS, graph.key)
    if args.attention:
        save_drawing(graph.draw_attention(), args.out / ATTENTION, graph.key)
    if graph.node_features is not None and graph.edge_features is not None:
        with replacing(path_for(args.out / FEATURES, graph.key, ".npz")) as partial:
            np.savez(partial, nodes=graph.node_features, edges=graph.edge_features)
