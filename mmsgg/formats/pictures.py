"""The one place where images are decoded. Everything else sees upright 8-bit RGB."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mmsgg.errors import InputError
from mmsgg.graph.limits import MAX_PIXELS

# Pillow knows more, but hands some of them (EPS) to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    """An image whose header has been read. Any failure inside the block names the file."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the picture has more than {MAX_PIXELS:,} pixels") from error
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no such picture") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not a picture in one of {', '.join(_FORMATS)}") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{path}: the picture cannot be read ({error})") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16 bits to 255, which gives a white image.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # The colours under transparent pixels are arbitrary, and nobody who labels sees them.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright_pixels(image: Image.Image) -> np.ndarray:
    image.load()
    # Having turned the pixels, Pillow rewrites the other tags, and fails on a malformed one.
    with suppress(struct.error, TypeError):
        ImageOps.exif_transpose(image, in_place=True)
    return np.array(_to_rgb(image))


def read_picture(path: str | Path) -> np.ndarray:
    """The uint8 [H, W, 3] RGB pixels of a file, turned upright by its EXIF orientation."""
    with _opened(path) as image:
        return _upright_pixels(image)


def to_pixels(image: Image.Image) -> np.ndarray:
    """As `read_picture`, for an image that is already open. Raises ValueError or OSError."""
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"the picture has no pixels, or more than {MAX_PIXELS:,}")
    return _upright_pixels(image.copy())


def picture_size(path: str | Path) -> tuple[int, int]:
    """The upright image's width and height; a JPEG's pixels are not decoded."""
    with _opened(path) as image:
        if image.format == "TIFF":
            image.load()  # Pillow turns a TIFF while loading it, and removes the tag.
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size
