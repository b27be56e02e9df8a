import numpy as np
import pytest

from mmsgg.errors import InputError
from mmsgg.inference.inputs import find_pictures
from tests.helpers.model_files import picture, saved


def test_the_bytes_of_an_image_file_are_one_input(tmp_path):
    content = saved(tmp_path / "a.png").read_bytes()
    (source,) = find_pictures(content)
    assert np.array_equal(source.read(), picture())
    with pytest.raises(InputError, match=r"^input 1: not a"):
        find_pictures([content, bytearray(b"text")])[1].read()


def test_none_is_named_as_no_image():
    with pytest.raises(InputError, match="input 0 is of type NoneType"):
        find_pictures(None)
