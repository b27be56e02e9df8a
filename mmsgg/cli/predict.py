"""`mmsgg predict`."""

import argparse
import json
import sys
import warnings
from collections.abc import Generator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmsgg.cli import predict_files, predict_video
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
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, videos, folders or globs"
    )
    parser.add_argument("--json", action="store_true", help="print each graph as a line of JSON")
    add_model_arguments(parser, "default: the built-in model")

    add = parser.add_argument_group("relations", "The default is a short, tidy graph.").add_argument
    add("--top-k", type=int, metavar="K", help="the best K triplets as they are, with no cut-off")
    add("--threshold", type=float, metavar="T", help="those that score at least T")
    add("--classes", nargs="+", metavar="NAME", help="any words, or some of a closed model's")
    add("--predicates", nargs="+", metavar="NAME", help="likewise")
    add(
        "--vocabulary",
        metavar="V",
        help="both lists: a JSON file, a data set, or a name such as vrd",
    )
    add("--all-entities", action="store_true", help="also every detection that has no relation")
    add(
        "--tidy",
        action=argparse.BooleanOptionalAction,
        help="merge duplicate entities and keep one predicate a pair; default: unless --top-k",
    )
    add("--boxes", type=Path, metavar="PATH", help="those among these boxes, in any label format")
    parser.add_argument("--masks", action="store_true", help="a mask for each box, by SAM")

    predict_files.add_file_arguments(parser)
    predict_video.add_video_arguments(parser)


def add_model_arguments(parser: Any, purpose: str) -> None:
    """Adds the options of `load_inferencer` to a parser or a group."""
    parser.add_argument(
        "--model", metavar="M", help=f"a model file, a checkpoint or an ONNX file; {purpose}"
    )
    add_import_argument(parser)
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--batch-size", type=int, metavar="N", help="default: by image size")
    parser.add_argument(
        "--fast", action=argparse.BooleanOptionalAction, help="int8 or bf16; --no-fast is fp32"
    )


def load_inferencer(args: argparse.Namespace, progress: bool = True) -> "SceneGraphInferencer":
    """The slow step, which comes after every check that needs no model."""
    from mmsgg.inference.inferencer import SceneGraphInferencer

    warnings.formatwarning = lambda message, *_, **__: f"mmsgg: warning: {message}\n"
    if args.imports:
        import_own_code(args.imports)
    return SceneGraphInferencer(args.model, args.device, args.batch_size, progress, args.fast)


def run(args: argparse.Namespace) -> int:
    predict_files.check_file_arguments(args)
    images, video_files = _sources(args)

    from mmsgg.inference.given import read_given
    from mmsgg.inference.selection import Selection

    options = "top_k", "threshold", "classes", "predicates", "tidy", "vocabulary", "all_entities"
    selection = Selection(**{name: getattr(args, name) for name in options})
    given = read_given(args.boxes, images) if args.boxes and images else None
    videos = predict_video.open_videos(video_files, args)
    failed = {str(image.image_id) for image in images} | {video.name for video in videos}
    inputs, count = len(failed), 0

    def graphs(results: predict_files.Results | None) -> Generator["Prediction", None, None]:
        # A bar would garble the graphs that are printed as they come.
        infer = load_inferencer(args, progress=bool(args.out))
        extras = {"features": args.features, "attention": args.attention, "masks": args.masks}
        for graph in infer.stream(images, selection, given, on_error=_report, **extras):
            yield graph
            failed.discard(graph.key)
        for video in videos:
            try:
                yield from predict_video.predict_video(video, infer, selection, results, args)
                failed.discard(video.name)
            except InputError as error:
                _report(error)

    with (
        predict_files.results(args, failed, bool(videos)) if args.out else nullcontext() as results,
        closing(graphs(results)) as stream,
    ):
        for graph in stream:
            if results:
                results.add(graph)
            _print(graph, args, inputs)
            count += 1
    _summarise(args, count, len(failed), inputs)
    return int(bool(failed))


def _summarise(args: argparse.Namespace, graphs: int, failed: int, inputs: int) -> None:
    if graphs and args.out and not args.json:
        drawn = f", drawn in {args.out / predict_files.DRAWINGS}" if args.draw else ""
        say(f"{graphs:,} graph{'s' * (graphs > 1)} in {args.out / JSONL}{drawn}")
    if failed and inputs > 1:
        print(f"mmsgg: {failed:,} of {inputs:,} inputs failed", file=sys.stderr)


def _report(error: InputError) -> None:
    print(f"mmsgg: error: {one_line(str(error))}", file=sys.stderr)


def _print(graph: "Prediction", args: argparse.Namespace, inputs: int) -> None:
    if args.json:
        print(json.dumps(graph.to_dict()), flush=True)
    elif not args.out:
        say(str(graph))
    elif inputs <= PRINTED_IMAGES and graph.frame is None:
        say("\n".join(str(graph).splitlines()[:PRINTED_LINES]))


def _sources(args: argparse.Namespace) -> tuple[list["Source"], list["Source"]]:
    """Each image and video file once, without the drawings of earlier runs into this folder."""
    from mmsgg.inference.inputs import find_pictures, is_picture, is_video

    out = args.out.resolve() if args.out and args.out.is_dir() else None

    def wanted(name: str) -> bool:
        drawn = out and Path(name).resolve().is_relative_to(out) and is_ours(Path(name))
        return not drawn and (is_video(name) or is_picture(name))

    names = [name for name in args.inputs if not predict_video.is_camera(name)]
    sources = {source.image_id: source for source in find_pictures(names, wanted)}.values()
    if names and not sources:
        raise InputError(f"there is no image or video in {', '.join(names)}")
    images = [source for source in sources if not is_video(source.content)]
    videos = [source for source in sources if is_video(source.content)]
    # A phone's folder has videos among its photographs, and each would take minutes.
    named = {str(Path(name).expanduser()) for name in names}
    chosen = [video for video in videos if not images or video.content in named]
    if left := len(videos) - len(chosen):
        note = f"passed over {left:,} video{'s' * (left > 1)} among the images"
        print(f"mmsgg: {note}; name a video to predict it", file=sys.stderr)
    return images, chosen
