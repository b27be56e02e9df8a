"""Shapes, words and colours, in layout units, which are pixels at scale 1."""

from colorsys import hsv_to_rgb

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from mmsgg.graph import Box
from mmsgg.visualization.fonts import stencil, text_width

Colour = tuple[int, ...]

WHITE, INK, GREY = (255, 255, 255), (24, 28, 36), (104, 112, 125)
# Vivid enough to stand out on a photograph, and light enough to carry dark text.
_PALETTE = (
    "#5ab0ff #ffa03c #5fd068 #ff7fbf #ffe14d #b592ff #3fdcd3 #ff6f61 #c3ec52 #d9a877 "
    "#b5e2ff #ee82f5 #b4f5cd #ffcfd2 #8d9eff #c4b73a #6fb7a5 #e2d0ff #ffe3b0 #b4bcc8"
)
WORD_GAP = 5
MARGIN, CAPTION_HEIGHT, CAPTION_TEXT = 12, 28, 13

Word = tuple[str, float, Colour]  # Text, size, colour.


def entity_colour(index: int) -> Colour:
    listed = _PALETTE.split()
    if index < len(listed):
        return ImageColor.getrgb(listed[index])
    # Steps of the golden ratio keep successive hues far apart.
    return tuple(round(255 * c) for c in hsv_to_rgb(index * 0.618 % 1, 0.35 + index % 3 / 8, 0.92))


def mix(colour: Colour, other: Colour, share: float) -> Colour:
    """`colour` moved by `share` towards `other`."""
    return tuple(round(a + (b - a) * share) for a, b in zip(colour, other, strict=True))


class Canvas:
    """An image that has `scale` pixels to a layout unit."""

    def __init__(self, image: Image.Image, scale: float) -> None:
        self.image, self.scale = image, scale
        self._draw = ImageDraw.Draw(image)

    @classmethod
    def blank(cls, width: float, height: float, scale: float) -> "Canvas":
        return cls(Image.new("RGB", (round(width * scale), round(height * scale)), WHITE), scale)

    def pixels(self, length: float) -> int:
        return round(length * self.scale)

    def paste(self, image: Image.Image, x: float, y: float) -> None:
        self.image.paste(image, (self.pixels(x), self.pixels(y)))

    def box(
        self, box: Box, fill: Colour | None, outline: Colour, width: float = 1, radius: float = 0
    ) -> None:
        corners = [self.pixels(value) for value in box]
        self._draw.rounded_rectangle(
            corners, self.pixels(radius), fill, outline, max(1, self.pixels(width))
        )

    def line(self, points: np.ndarray, colour: Colour, width: float) -> None:
        """Joins [N, 2] points."""
        self._draw.line((points * self.scale).ravel().tolist(), colour, max(1, self.pixels(width)))

    def polygon(self, points: np.ndarray, colour: Colour) -> None:
        self._draw.polygon((points * self.scale).ravel().tolist(), colour)

    def text(self, x: float, y: float, text: str, size: float, colour: Colour = INK) -> None:
        """Writes one line that is centred on (x, y)."""
        mask = stencil(text, size * self.scale)
        corner = round(x * self.scale - mask.width / 2), round(y * self.scale - mask.height / 2)
        self._draw.bitmap(corner, mask, colour)


def words_width(words: list[Word]) -> float:
    return sum(text_width(text, size) + WORD_GAP for text, size, _ in words) - WORD_GAP


def write_words(canvas: Canvas, x: float, y: float, words: list[Word]) -> None:
    """Writes a line that starts at x."""
    for text, size, colour in words:
        width = text_width(text, size)
        canvas.text(x + width / 2, y, text, size, colour)
        x += width + WORD_GAP


def write_caption(canvas: Canvas, x: float, top: float, words: list[Word]) -> None:
    """Writes the line in a band of CAPTION_HEIGHT."""
    write_words(canvas, x, top + CAPTION_HEIGHT / 2 - 3, words)
