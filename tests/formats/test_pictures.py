import numpy as np
import pytest
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.formats import pictures
from mmsgg.formats.pictures import picture_size, read_picture

PIXELS = np.zeros((16, 32, 3), np.uint8)
PIXELS[:8, :16], PIXELS[8:, 16:] = (255, 0, 0), (0, 0, 255)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.webp"), ("RGBA", "a.png"), ("P", "a.png"), ("P", "a.gif"), ("CMYK", "a.jpg")],
)
def test_every_colour_mode_gives_the_same_rgb(mode, name, tmp_path):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name, lossless=True, quality=100)
    read = read_picture(tmp_path / name)
    assert read.dtype == np.uint8 and np.allclose(read, PIXELS, atol=3)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_equal_their_eight_bit_twin(suffix, tmp_path):
    grey = np.arange(256, dtype=np.uint8).reshape(8, 32)
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / f"16.{suffix}")
    for name in ("8.png", f"16.{suffix}"):
        assert np.array_equal(read_picture(tmp_path / name), np.dstack([grey] * 3))


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 99, 9, 0)).save(tmp_path / "a.png")
    assert (read_picture(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_pixels_and_size_are_upright(orientation, turns, suffix, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    exact = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(np.rot90(PIXELS, turns)).save(path, exif=exif, **exact)
    assert np.allclose(read_picture(path), PIXELS, atol=3)
    assert picture_size(path) == (32, 16)


@pytest.mark.parametrize("length", [0, 20, -30, None])
def test_a_broken_or_missing_file_is_named(length, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "whole.jpg")
    if length is not None:
        (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.jpg: "):
        read_picture(tmp_path / "cut.jpg")


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    (tmp_path / "a.ppm").write_bytes(f"P6 {side} {side} 255 ".encode())
    with pytest.raises(InputError, match=f"more than {pictures.MAX_PIXELS:,} pixels"):
        read_picture(tmp_path / "a.ppm")
