"""Scene graphs of video, for any model: frames, then tracks, smoothing and events."""

import dataclasses
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace
from rich.console import Console
from rich.progress import Progress

from mmsgg.errors import InputError
from mmsgg.graph import Event, SceneGraph
from mmsgg.inference.inputs import Source
from mmsgg.inference.prediction import Prediction
from mmsgg.inference.selection import Selection
from mmsgg.inference.video.events import EventFinder
from mmsgg.inference.video.frames import (
    CameraFrames,
    ChangeDetector,
    FileFrames,
    Frames,
    GivenFrames,
)
from mmsgg.inference.video.smoothing import smoothed
from mmsgg.inference.video.tracking import Tracker

if TYPE_CHECKING:
    from mmsgg.inference.inferencer import SceneGraphInferencer

DEFAULT_FPS, FPS_RANGE = 2.0, (0.001, 240)


class Video:
    """A video to predict, once. Making it checks the arguments, and reads no frame.

    Args:
        source: a file, a camera's index, or an iterable of images or of (seconds, image) pairs.
        fps: how many frames a second to take. Bare images are all taken, as if at this rate.
        name: what ids and events call it; by default the file's name.
        reuse: give a frame that has not changed the last one's graph, without running the model.

    Attributes:
        events: those that have ended, unless `graphs` passes them to `on_event`.
        predicted: how many frames the model has run on.
    """

    def __init__(
        self,
        source: str | os.PathLike | int | Iterable,
        fps: float | None = None,
        name: str | None = None,
        reuse: bool = True,
    ) -> None:
        fps = DEFAULT_FPS if fps is None else fps
        if not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
            raise InputError(f"fps must be from {FPS_RANGE[0]} to {FPS_RANGE[1]}, not {fps}")
        self.file_name: str | None = None
        self._frames: Frames
        if isinstance(source, str | os.PathLike):
            self._frames = FileFrames(path := os.fspath(source), fps)
            self.file_name = Source(0, path).name
            self.name = name or Path(self.file_name).name
        elif isinstance(source, int):
            self._frames, self.name = CameraFrames(source, fps), name or f"camera {source}"
        else:
            self._frames, self.name = GivenFrames(source, fps), name or "frames"
        self.is_live = isinstance(source, int)
        self.events: list[Event] = []
        self.predicted, self._reuse, self._stopped = 0, reuse, False
        self._tracker = Tracker(fps)

    def stop(self) -> None:
        """Ends `graphs` as the end of a file would. Any thread or signal handler may call it."""
        self._stopped = True

    def graphs(
        self,
        infer: "SceneGraphInferencer",
        selection: Selection = Selection(),  # noqa: B008
        on_event: Callable[[Event], None] | None = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Prediction, None, None]:
        """Yields each sampled frame's graph. After its last, a damaged file raises InputError,
        unless `on_error` takes it."""
        if self.predicted:
            raise InputError(f"{self.name} has been read; make another Video to read it again")
        events, end = EventFinder(self.name, on_event or self.events.append), 0.0
        try:
            with closing(self._tracked(infer, selection)) as tracked:
                for graph, source in smoothed(tracked):
                    events.add(graph)
                    end = (graph.time or 0) + 1 / self._frames.fps
                    result = Prediction(**asdict(graph))
                    result.source = source
                    yield result
            end = self._frames.end
        finally:
            events.close(min(end, self._frames.end))
        if self._frames.fault:
            error = InputError(f"{self.file_name or self.name}: {self._frames.fault}")
            if on_error is None:
                raise error
            on_error(error)

    def _tracked(
        self, infer: "SceneGraphInferencer", selection: Selection
    ) -> Generator[tuple[SceneGraph, Source], None, None]:
        # An entity must keep its track through the frames in which it has no relation.
        selection = dataclasses.replace(selection, all_entities=True)
        has_changed = ChangeDetector()
        for number, time, pixels in self._with_bar(infer.progress):
            source = Source(f"{self.name}#{number}", pixels)
            if not self._reuse or has_changed(pixels):
                (found,) = infer.stream([source], selection)
                graph, self.predicted = SceneGraph(**asdict(found)), self.predicted + 1
            place = {"image_id": source.image_id, "file_name": self.file_name}
            yield self._tracker(replace(graph, **place, frame=number, time=time)), source
            if self._stopped:
                return

    def _with_bar(self, wanted: bool) -> Iterator:
        console = Console(stderr=True, force_jupyter=False)
        hidden = not (wanted and console.is_terminal)
        with Progress(
            console=console, transient=True, redirect_stdout=False, disable=hidden
        ) as bar:
            task = bar.add_task("Predicting", total=None)
            for frame in self._frames:
                bar.update(task, total=self._frames.length, completed=frame.time)
                yield frame
