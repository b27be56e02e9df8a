"""A video's graphs drawn as a video, and its events as a timeline."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from mmsgg.extras import import_extra
from mmsgg.graph import Event, SceneGraph
from mmsgg.graph.exports import one_line
from mmsgg.graph.files import mark, naming
from mmsgg.visualization.canvas import (
    GREY,
    INK,
    MARGIN,
    WHITE,
    Canvas,
    Word,
    entity_colour,
    mix,
    words_width,
    write_words,
)
from mmsgg.visualization.fonts import drawable
from mmsgg.visualization.photograph import draw_photograph, fit
from mmsgg.visualization.view import choose, nodes_of

# The frame's largest size, and the width of the list of relations beside it.
FRAME, PANEL = (720, 480), 380
TEXT, ROW = 14, 24
MAX_ROWS, AXIS = 40, 640
_MILLISECOND = Fraction(1, 1000)


def draw_frame(pixels: np.ndarray, graph: SceneGraph) -> Image.Image:
    """A frame beside its relations. They are listed, since a diagram's nodes would jump about."""
    photo = fit(pixels, *FRAME)
    view = choose(graph, max(photo.height // ROW - 2, 8), 30)
    nodes = nodes_of(view)
    pane = draw_photograph(photo, (pixels.shape[0], pixels.shape[1]), nodes.values(), 1).image
    canvas = Canvas.blank(pane.width + PANEL, pane.height, 1)
    canvas.paste(pane, 0, 0)
    left = pane.width + MARGIN
    write_words(canvas, left, ROW * 0.75, [(f"{graph.time or 0:.1f} s", TEXT, GREY)])
    relations = [graph.relations[i] for i in view.relations]
    relations.sort(key=lambda r: [graph.entities[end].track or 0 for end in (r.subject, r.object)])
    for row, r in enumerate(relations, 1):
        subject, object_ = nodes[r.subject], nodes[r.object]
        words = _triplet(subject.name, subject.colour, r.predicate, object_.name, object_.colour)
        write_words(canvas, left, ROW * (row + 0.75), words)
    return canvas.image


def _triplet(subject: str, first: tuple, predicate: str, object_: str, second: tuple) -> list[Word]:
    parts = (subject, mix(first, INK, 0.4)), (predicate, INK), (object_, mix(second, INK, 0.4))
    return [(drawable(text), TEXT, colour) for text, colour in parts]


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yields a function that adds an image, at a time in seconds, to an H.264 file.

    The file appears with the first image, whose size it has, and plays however the block ends.
    """
    av = import_extra("av", "video")
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path), av.open(str(path.absolute()), "w") as file:
        file.metadata["comment"] = mark(path)
        # Without B-frames, packets keep their order, and so their uneven times.
        stream = file.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
        stream.codec_context.time_base = stream.time_base = _MILLISECOND
        times = [-1, -1]

        def add(image: Image.Image, seconds: float) -> None:
            if times[1] < 0:  # H.264 needs even sides.
                stream.width, stream.height = (side + side % 2 for side in image.size)
            frame = av.VideoFrame.from_image(image)
            times[:] = times[1], max(round(seconds / _MILLISECOND), times[1] + 1)
            frame.pts, frame.time_base = times[1], _MILLISECOND
            mux(stream.encode(frame))

        def mux(packets: list) -> None:
            for packet in packets:
                packet.duration = times[1] - times[0]  # It counts only for the last frame.
                file.mux(packet)

        try:
            yield add
        finally:
            if times[1] >= 0:
                mux(stream.encode())


def draw_timeline(events: Iterable[Event], length: float | None = None) -> Image.Image:
    """A row for each relation between two tracks, with a bar wherever it held.

    Of more than 40 rows, those that held longest and most surely are drawn.
    """
    from matplotlib.ticker import MaxNLocator

    by_tracks = defaultdict[tuple, list[Event]](list)
    for event in events:
        by_tracks[event.subject, event.predicate, event.object].append(event)
    rows = sorted(by_tracks.values(), key=lambda row: -sum(e.weight for e in row))[:MAX_ROWS]
    rows.sort(key=lambda row: row[0].start)
    length = max([length or 0, *(event.end for row in rows for event in row)]) or 1
    names = [_event_words(row[-1]) for row in rows]
    left = 2 * MARGIN + max([100, *map(words_width, names)])
    bottom = MARGIN + ROW * max(len(rows), 1)
    canvas = Canvas.blank(left + AXIS + 3 * MARGIN, bottom + ROW + MARGIN, 1)
    for tick in MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(0, length):
        if (x := left + AXIS * tick / length) <= left + AXIS:
            canvas.line(np.array([(x, MARGIN), (x, bottom)]), mix(GREY, WHITE, 0.8), 1)
            canvas.text(x, bottom + ROW / 2, f"{tick:g} s", 12, GREY)
    for i, (row, words) in enumerate(zip(rows, names, strict=True)):
        y, colour = MARGIN + ROW * (i + 0.5), entity_colour(row[0].subject - 1)
        write_words(canvas, left - MARGIN - words_width(words), y, words)
        for event in row:
            x1, x2 = (left + AXIS * time / length for time in (event.start, event.end))
            canvas.box((x1, y - 7, max(x2, x1 + 2), y + 7), colour, mix(colour, INK, 0.35))
    if (hidden := len(by_tracks) - len(rows)) or not rows:
        note = f"{hidden:,} more" if rows else "no events"
        write_words(canvas, MARGIN, bottom + ROW / 2, [(note, 12, GREY)])
    return canvas.image


def _event_words(event: Event) -> list[Word]:
    subject, object_ = map(one_line, event.names)
    first, second = entity_colour(event.subject - 1), entity_colour(event.object - 1)
    return _triplet(subject, first, event.predicate, object_, second)
