"""Fonts for any label. matplotlib is imported late, because it is slow to import."""

from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mmsgg.graph.exports import one_line

MAX_CHARACTERS = 32


@cache
def _default_font() -> str:
    import matplotlib

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@cache
def _installed_fonts() -> list[str]:
    """Font files, plain styles first. matplotlib's saved list would miss newly installed ones."""
    from matplotlib.font_manager import findSystemFonts

    styles = ("bold", "italic", "oblique", "light", "thin", "black", "serif", "mono")
    return sorted(
        findSystemFonts(), key=lambda path: (sum(s in path.lower() for s in styles), path)
    )


def _has_glyph(path: str, character: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # One unreadable system font must not stop a drawing.
        return False
    return font.scalable and font.get_char_index(ord(character)) != 0


@cache
def font_for(character: str) -> str | None:
    """The file of a font that has the character, DejaVu Sans if it can."""
    if character.isascii() or _has_glyph(_default_font(), character):
        return _default_font()
    return next((path for path in _installed_fonts() if _has_glyph(path, character)), None)


def drawable(text: str) -> str:
    """`text` as one short line. A character that no font has is spelled as its code point,
    where empty boxes would make different labels look alike."""
    if len(text) > MAX_CHARACTERS:  # The end is kept: it holds a duplicate's number.
        text = f"{text[: MAX_CHARACTERS - 7]}…{text[-6:]}"
    return "".join(c if font_for(c) else ascii(c)[1:-1] for c in one_line(text))


@lru_cache(maxsize=64)
def _font(path: str | None, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path or _default_font(), size)


def _runs(text: str, size: float) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    return [("".join(run), _font(path, size)) for path, run in groupby(text, font_for)]


@lru_cache(maxsize=4096)
def text_width(text: str, size: float) -> float:
    return sum(font.getlength(run) for run, font in _runs(text, size))


@lru_cache(maxsize=1024)
def stencil(text: str, size: float) -> Image.Image:
    """A line of text as a grey mask, centred vertically. Cached, as labels recur."""
    image = Image.new("L", (int(text_width(text, size)) + 2, round(size * 1.5)))
    draw, x = ImageDraw.Draw(image), 1.0
    for run, font in _runs(text, size):
        draw.text((x, round(size * 1.08)), run, fill=255, font=font, anchor="ls")
        x += font.getlength(run)
    return image
