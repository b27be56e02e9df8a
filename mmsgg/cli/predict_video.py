"""The part of `mmsgg predict` that takes videos and cameras."""

import argparse
import heapq
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mmsgg.cli.output import say
from mmsgg.cli.predict_files import DRAWINGS, TIMELINE, VIDEO, Results, on_signals
from mmsgg.errors import InputError
from mmsgg.graph import Event
from mmsgg.graph.exports import one_line

if TYPE_CHECKING:
    from mmsgg.inference.inferencer import SceneGraphInferencer
    from mmsgg.inference.inputs import Source
    from mmsgg.inference.prediction import Prediction
    from mmsgg.inference.selection import Selection
    from mmsgg.inference.video import Video

# The weightiest events are kept for the timeline and the summary, so that memory stays constant.
KEPT_EVENTS, PRINTED_EVENTS = 2000, 12


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("video", "An INPUT such as 0 is a camera.").add_argument
    add("--fps", type=float, metavar="N", help="frames a second to predict; default: 2")
    add("--no-reuse", action="store_true", help="run the model on unchanged frames too")


def is_camera(name: str) -> bool:
    return name.isdecimal() and len(name) < 3 and not Path(name).exists()


def open_videos(files: Sequence["Source"], args: argparse.Namespace) -> list["Video"]:
    """The files, and then the cameras among the inputs."""
    cameras = list(dict.fromkeys(map(int, filter(is_camera, args.inputs))))
    if not files and not cameras:
        if args.fps is not None:
            raise InputError("--fps is for video, and the inputs have none")
        return []
    if len(cameras) > 1:
        raise InputError("a run takes one camera; start a run for each")
    for_images = "boxes", "masks", "features", "attention"
    if asked := [option for option in for_images if getattr(args, option)]:
        raise InputError(f"--{asked[0]} is for images, and the inputs have a video")

    from mmsgg.inference.video import Video

    video = partial(Video, fps=args.fps, reuse=not args.no_reuse)
    return [*(video(str(f.content), name=str(f.image_id)) for f in files), *map(video, cameras)]


def predict_video(
    video: "Video",
    infer: "SceneGraphInferencer",
    selection: "Selection",
    results: Results | None,
    args: argparse.Namespace,
) -> Iterator["Prediction"]:
    """Yields a video's graphs, and meanwhile writes its events and draws it."""
    kept = list[Event]()

    def on_event(event: Event) -> None:
        if results:
            results.add_event(event)
        kept.append(event)
        if len(kept) >= 2 * KEPT_EVENTS:
            kept[:] = _weightiest(kept, KEPT_EVENTS)

    with ExitStack() as stack:
        if video.is_live:
            print(f"mmsgg: reading {video.name}; Ctrl-C ends it", file=sys.stderr)
            stack.enter_context(on_signals(lambda *_: video.stop()))
        draw = results and args.draw and stack.enter_context(_drawing(results, video.name, kept))
        for graph in stack.enter_context(closing(video.graphs(infer, selection, on_event))):
            if draw:
                draw(graph)
            yield graph
    if not args.json:
        for event in sorted(_weightiest(kept, PRINTED_EVENTS), key=lambda event: event.start):
            say(one_line(f"{video.name}, {event}"))


def _weightiest(events: Sequence[Event], count: int) -> list[Event]:
    return heapq.nlargest(count, events, key=lambda event: event.weight)


@contextmanager
def _drawing(
    results: Results, name: str, events: Sequence[Event]
) -> Iterator[Callable[["Prediction"], None]]:
    from mmsgg.visualization.saving import path_for, save_drawing
    from mmsgg.visualization.video import draw_frame, draw_timeline, video_writer

    folder, seconds = results.stage / DRAWINGS, None

    def draw(graph: "Prediction") -> None:
        nonlocal seconds
        seconds = graph.time or 0.0
        add(draw_frame(graph.source.read(), graph), seconds)

    try:
        with video_writer(path_for(folder, name, VIDEO)) as add:
            yield draw
    finally:
        if seconds is not None:
            save_drawing(draw_timeline(events, seconds), folder, name, TIMELINE)
