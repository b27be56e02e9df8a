"""Small video files."""

from fractions import Fraction

import av
import numpy as np


def block(x, level=255):
    """A dark 64x48 frame with a bright block at x, in its upper half."""
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[4:20, x : x + 16] = level
    return pixels


def write_clip(path, frames, times=None, prepare=lambda stream: None, **options):
    """Frames at the given seconds, by default ten a second."""
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("libx264", 10, {"preset": "ultrafast", "crf": "10", "g": "5"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        prepare(stream)
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = round(1000 * times[i]) if times else 100 * i
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def noise(count):
    return list(np.random.default_rng(0).integers(256, size=(count, 48, 64, 3), dtype=np.uint8))
