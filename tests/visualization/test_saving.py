from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from mmsgg.visualization.saving import path_for, save_drawing

KEYS = st.lists(st.sampled_from(["a", "/", "..", ".", "\\", "\0", ":", "马" * 90])).map("".join)


@settings(derandomize=True, deadline=None)
@given(KEYS, KEYS)
@example("../../a", "/a")
def test_each_id_gets_its_own_file_inside_the_folder(first, second):
    paths = [path_for(Path("/out"), key, ".png") for key in (first, second)]
    assert (paths[0] == paths[1]) == (first == second)
    assert paths[0].parts[:2] == ("/", "out") and ".." not in paths[0].parts
    assert max(len(part.encode()) for part in paths[0].parts) < 240


def test_a_drawing_replaces_only_a_drawing(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "7.png")
    for size in 2, 3:
        assert save_drawing(Image.new("RGB", (size, size)), tmp_path, "7") == tmp_path / "7.1.png"
    for name, width in ("7.png", 1), ("7.1.png", 3):
        with Image.open(tmp_path / name) as image:
            assert image.width == width
