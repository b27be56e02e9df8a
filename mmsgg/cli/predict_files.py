"""The files that `mmsgg predict --out` writes."""

import argparse
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from mmsgg.errors import InputError
from mmsgg.graph import Event, exports, files
from mmsgg.graph.predictions import read_predictions

if TYPE_CHECKING:
    from mmsgg.inference.prediction import Prediction

DRAWINGS, ATTENTION, FEATURES = "drawings", "attention", "features"
EVENTS, VIDEO, TIMELINE = "events.jsonl", ".mp4", ".timeline.png"
# By option: the files of all graphs, and the folders with a file of this suffix for each image.
_TABLES = {
    "csv": [exports.CSV],
    "dot": [exports.DOT],
    "graphml": [exports.GRAPHML],
    "database": list(exports.DATABASE),
}
_FOLDERS = {
    "draw": (DRAWINGS, ".png"),
    "attention": (ATTENTION, ".png"),
    "features": (FEATURES, ".npz"),
}


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("files", "Without --out, the graphs are only printed.")
    group.add_argument("--out", type=Path, metavar="D", help=f"the folder for {exports.JSONL}")
    for flag, text in {
        "--draw": f"a drawing of each image, or a video and a timeline, in D/{DRAWINGS}",
        "--attention": f"SGTR's heat maps, in D/{ATTENTION}",
        "--features": f"node and edge features, in D/{FEATURES}",
        "--csv": f"a row for each relation, in D/{exports.CSV}",
        "--dot": f"Graphviz source, in D/{exports.DOT}",
        "--graphml": f"all graphs for Gephi, yEd or NetworkX, in D/{exports.GRAPHML}",
        "--database": f"D/{' and D/'.join(exports.DATABASE)}, which graph databases import",
    }.items():
        group.add_argument(flag, action="store_true", help=text)


def check_file_arguments(args: argparse.Namespace) -> None:
    asked = [option for option in (*_FOLDERS, *_TABLES) if getattr(args, option)]
    if asked and not args.out:
        raise InputError(f"--{asked[0]} writes files, so it needs --out and a folder")
    for option, (name, _) in _FOLDERS.items():
        if option in asked and (args.out / name).is_file():
            raise InputError(f"--{option} needs the folder {args.out / name}, which is a file")


class Results:
    """A run's files. They wait in `stage`, and replace the earlier run's in `publish`."""

    def __init__(self, stage: Path, write: Callable, args: argparse.Namespace) -> None:
        self.stage, self._write, self._args = stage, write, args

    def add_event(self, event: Event) -> None:
        files.append(self.stage / EVENTS, msgspec.json.encode(event) + b"\n")

    def add(self, graph: "Prediction") -> None:
        import numpy as np

        from mmsgg.visualization.saving import path_for, save_drawing

        self._write(graph)
        if graph.frame is not None:  # A video is drawn as a whole, and may have no event.
            files.append(self.stage / EVENTS, b"")
        elif self._args.draw:
            save_drawing(graph.draw(), self.stage / DRAWINGS, graph.key)
        if self._args.attention:
            save_drawing(graph.draw_attention(), self.stage / ATTENTION, graph.key)
        if graph.node_features is not None and graph.edge_features is not None:
            with files.replacing(path_for(self.stage / FEATURES, graph.key, ".npz")) as partial:
                np.savez(partial, nodes=graph.node_features, edges=graph.edge_features)


@contextmanager
def results(args: argparse.Namespace, failed: Collection[str], video: bool) -> Iterator[Results]:
    """Takes a run's graphs, and publishes them in `args.out` if the block succeeds.

    `failed` holds, by the end of the block, the ids of the inputs that gave no graph.
    """
    names = [exports.JSONL, *(n for key, ns in _TABLES.items() if getattr(args, key) for n in ns)]
    with (
        # A scheduler's SIGTERM then also says what was kept.
        on_signals(signal.default_int_handler, [signal.SIGTERM]),
        files.staging(args.out, names + [EVENTS] * video, _say_kept) as stage,
    ):
        with exports.graph_writer(stage, names) as write:
            yield Results(stage, write, args)
        if not (stage / exports.JSONL).exists():
            return
        keys = _keys(args.out / exports.JSONL)
        if lost := keys.intersection(failed):
            raise InputError(
                f"{args.out / exports.JSONL} is not replaced, since it has a graph of "
                f"{min(lost)!r}, which failed in this run"
            )
        files.publish(stage, _earlier_files(args.out, keys))


def _say_kept(stage: Path) -> None:
    print(f"mmsgg: the finished graphs are kept in {stage / exports.JSONL}", file=sys.stderr)


@contextmanager
def on_signals(
    handler: Callable, numbers: Iterable[int] = (signal.SIGINT, signal.SIGTERM)
) -> Iterator[None]:
    """Handles signals for the length of the block. Only the main thread receives any."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _keys(path: Path) -> set[str]:
    """The ids of the images and videos in a file of graphs."""
    keys = set[str]()
    with suppress(InputError, FileNotFoundError):  # A damaged file counts as far as it reads.
        for _, graph in read_predictions(path):
            keys.add(graph.key if graph.frame is None else graph.key.rpartition("#")[0])
    return keys


def _earlier_files(out: Path, keys: Collection[str]) -> Iterator[Path]:
    """Where an earlier run over these inputs may have left files."""
    from mmsgg.visualization.saving import path_for

    yield from (out / name for name in (*exports.encodings(), EVENTS))
    for name, suffix in (*_FOLDERS.values(), (DRAWINGS, VIDEO), (DRAWINGS, TIMELINE)):
        if (out / name).is_dir():
            yield from (files.free_path(path_for(out / name, key, suffix)) for key in keys)
