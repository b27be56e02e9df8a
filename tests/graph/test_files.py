import errno
import gzip
import resource

import pytest
from PIL import Image, PngImagePlugin

from mmsgg.errors import InputError
from mmsgg.graph import files

OUR_LINE = b'{"image_id":"a","width":2,"height":2,"entities":[],"relations":[]}\n'


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with files.replacing(tmp_path / "a") as first, files.replacing(tmp_path / "a") as second:
        first.write_text("first")
        second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*/a\.csv'"), files.replacing(tmp_path / "a.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_line_that_does_not_fit_is_not_half_written(tmp_path):
    files.append(tmp_path / "a", b"first\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))
        with pytest.raises(OSError, match="/a'"):
            files.append(tmp_path / "a", b"second\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "a").read_bytes() == b"first\n"


@pytest.mark.parametrize(
    ("name", "content", "replaced"),
    [
        ("a.jsonl", OUR_LINE, True),
        ("a.jsonl.gz", gzip.compress(OUR_LINE, mtime=0), True),
        ("a.jsonl", b"", True),
        ("a.jsonl", OUR_LINE.replace(b":", b": "), False),
        ("a.jsonl.gz", b"no archive", False),
        ("a.html", b"<title>a: scene graph report</title><p>Made by mmsgg 0.1.0.</p>", True),
        ("a.html", b"<p>My notes on mmsgg</p><svg>mmsgg output .svg</svg>", False),
    ],
    ids=range(7),
)
def test_only_our_own_files_are_replaced(tmp_path, name, content, replaced):
    (path := tmp_path / name).write_bytes(content)
    try:
        with files.writing(path) as partial:
            partial.write_bytes(b"new")
    except InputError as error:
        assert f"{name}: it exists and mmsgg did not write it" in str(error)
    assert path.read_bytes() == (b"new" if replaced else content)


def test_a_drawing_of_the_first_version_is_ours(tmp_path):
    (info := PngImagePlugin.PngInfo()).add_text("Software", "mmsgg")
    Image.new("RGB", (1, 1)).save(tmp_path / "a.png", pnginfo=info)
    assert files.is_ours(tmp_path / "a.png")
