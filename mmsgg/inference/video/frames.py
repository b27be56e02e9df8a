"""Sampled, upright frames from a video file, a camera or any iterable."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.extras import import_extra
from mmsgg.graph.limits import MAX_PIXELS
from mmsgg.inference.inputs import Source

# A frame is unchanged if no cell of this grid has moved by more levels of its mean colour.
GRID, CHANGE = 24, 16
# A file is cut off if its streams end this many seconds before the length that it states.
MISSING_SECONDS = 0.5


class Frame(NamedTuple):
    """A frame's position among all frames, its time in seconds, and its RGB pixels [H, W, 3]."""

    number: int
    time: float
    pixels: np.ndarray


class Frames:
    """Yields the first frame of every 1 / `fps` seconds, once.

    Attributes:
        length: the seconds that the source says it lasts, if it does.
        end: when the last frame so far stops being shown.
        fault: why frames were missing, once the source has ended.
    """

    def __init__(self, fps: float) -> None:
        self.fps, self.end, self._slot = fps, 0.0, -math.inf
        self.length: float | None = None
        self.fault: str | None = None

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def _is_due(self, seconds: float) -> bool:
        # Containers round times to the millisecond, so a frame may be that much early.
        slot = math.floor((seconds + 0.001) * self.fps)
        due, self._slot = slot > self._slot, slot
        return due


class FileFrames(Frames):
    """A file that FFmpeg decodes. Times are the file's own, so its frame rate may vary."""

    def __init__(self, path: str, fps: float) -> None:
        super().__init__(fps)
        self._av, self._path = import_extra("av", "video"), Path(path).expanduser().absolute()

    def __iter__(self) -> Iterator[Frame]:
        try:
            # Without the list, a playlist that is named as a video could reach the network.
            options = {"protocol_whitelist": "file"}
            with self._av.open(str(self._path), options=options, metadata_errors="ignore") as file:
                yield from self._sampled(file)
        except (self._av.FFmpegError, OSError) as error:
            self.fault = f"it cannot be read as a video, and may be cut off ({error.strerror})"

    def _sampled(self, file: Any) -> Iterator[Frame]:
        if (stream := file.streams.best("video")) is None or stream.codec_context is None:
            self.fault = "it has no video that FFmpeg can decode"
            return
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self.length = file.duration and file.duration / self._av.time_base
        step, offset, seconds = 1 / float(stream.average_rate or 25), 0.0, None
        for number, frame in enumerate(self._decoded(file, stream, step)):
            expected = 0.0 if seconds is None else seconds + step
            # The first frame is at 0, and time goes on where joined recordings start again.
            if seconds is None or frame.time is None or frame.time + offset <= seconds:
                offset = expected - (frame.time or 0)
            seconds = (frame.time or 0) + offset
            self.end = seconds + (float(frame.duration * (frame.time_base or 0)) or step)
            if self._is_due(seconds):
                yield Frame(number, round(seconds, 6), _as_shown(frame, stream))
        if seconds is None:
            self.fault = "it has no frame that can be decoded"

    def _decoded(self, file: Any, stream: Any, step: float) -> Iterator[Any]:
        """Every frame that decodes. Other streams count only for the file's length."""
        reached = 0.0
        for packet in file.demux():
            if packet.pts is not None:
                reached = max(reached, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream is stream:
                try:
                    damaged = packet.is_corrupt
                    yield from packet.decode()
                except self._av.FFmpegError:
                    damaged = True
                if damaged and not self.fault:
                    self.fault = f"it is damaged or cut off at {self.end:.1f} s"
        if self.length and reached and reached + step + MISSING_SECONDS < self.length:
            self.fault = f"it is cut off at {self.end:.1f} s of {self.length:.1f}"


def _as_shown(frame: Any, stream: Any) -> np.ndarray:
    """The pixels as a player shows them: square, and turned or mirrored as the file says."""
    width = round(frame.width * min(max(stream.sample_aspect_ratio or 1, 1 / 4), 4))
    pixels = frame.to_ndarray(format="rgb24", width=max(width, 1))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # It takes (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


class CameraFrames(Frames):
    """A camera's newest frames, timed by the clock. A slow model gets fewer, and does not lag."""

    def __init__(self, index: int, fps: float) -> None:
        super().__init__(fps)
        self._index = index

    def __iter__(self) -> Iterator[Frame]:
        # FFmpeg names cameras differently on each system, and OpenCV numbers them on all.
        import cv2

        camera, start = cv2.VideoCapture(self._index), None
        try:
            camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)
            stale = False
            for number in count():
                found, pixels = camera.read()
                if not found:
                    break
                start = start or time.monotonic()
                self.end = time.monotonic() - start
                # The frame after a yield has waited in the buffer while the model ran.
                if stale := not stale and self._is_due(self.end):
                    yield Frame(number, round(self.end, 3), pixels[..., ::-1].copy())
        finally:
            camera.release()
        self.fault = "it has stopped giving frames" if start else "there is no such camera"


class GivenFrames(Frames):
    """Images that are 1 / `fps` seconds apart, or (seconds, image) pairs, which are sampled."""

    def __init__(self, items: Iterable, fps: float) -> None:
        super().__init__(fps)
        # The rows of one colour image would pass for thin grey frames.
        is_one = isinstance(items, np.ndarray) and items.shape[2:] in ((), (1,), (3,), (4,))
        if is_one or isinstance(items, Image.Image | bytes | bytearray):
            raise InputError("a video is a file, a camera or many frames, and this is one image")
        self._items = items

    def __iter__(self) -> Iterator[Frame]:
        last = -math.inf
        for number, item in enumerate(self._items):
            seconds, image = item if isinstance(item, tuple) else (number / self.fps, item)
            if not last < seconds < math.inf:
                raise InputError(f"frame {number} has the time {seconds}, and times must rise")
            last, self.end = seconds, seconds + min(seconds - last, 1 / self.fps)
            if self._is_due(seconds):
                yield Frame(number, float(seconds), Source.of(number, image).read())


class ChangeDetector:
    """Tells whether a frame differs from the last one that did, so slow drift adds up."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._cells = np.zeros(0)

    def __call__(self, pixels: np.ndarray) -> bool:
        cells = np.array(Image.fromarray(pixels).resize((GRID, GRID), Image.Resampling.BOX), int)
        if pixels.shape == self._shape and np.abs(cells - self._cells).max() <= CHANGE:
            return False
        self._shape, self._cells = pixels.shape, cells
        return True
