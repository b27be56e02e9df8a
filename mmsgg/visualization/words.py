"""A line of words, each with its own size and colour: a label or a caption."""

from mmsgg.visualization.canvas import Canvas, Colour
from mmsgg.visualization.fonts import text_width

WORD_GAP = 5
MARGIN, CAPTION_HEIGHT, CAPTION_TEXT = 12, 28, 13

Word = tuple[str, float, Colour]  # Text, size, colour.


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
