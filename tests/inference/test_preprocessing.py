import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.graph import Vocabulary
from mmsgg.inference.preprocessing import Preprocessor
from mmsgg.modelfile.header import Header
from mmsgg.modelfile.safe_config import stored_pipeline
from tests.helpers.stored import MODEL

PLAIN = [
    [],
    [{"type": "Resize", "scale": (100, 64), "keep_ratio": True}],
    [{"type": "Resize", "scale": (64, 64), "keep_ratio": True, "interpolation": "area"}],
    [{"type": "Resize", "scale": (96, 70), "backend": "pillow", "interpolation": "bicubic"}],
    [{"type": "ResizeShortestEdge", "scale": 64, "max_size": 100, "backend": "pillow"}],
]
PADDING = [{"type": "Resize", "scale_factor": 0.5}, {"type": "Pad", "size_divisor": 16}]


@pytest.mark.parametrize("steps", [*PLAIN, PADDING])
@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(8, 200), st.integers(8, 200))
def test_the_input_is_that_of_mmdets_transforms(steps, height, width):
    config = {
        "model": {},
        "pipeline": [{"type": "LoadPicture"}, *steps, {"type": "PackSceneGraph"}],
    }
    header = Header(MODEL, config, Vocabulary((), ()), [])
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    preprocess, theirs = Preprocessor(header), stored_pipeline(header)({"img": pixels})
    ours, sample = preprocess(pixels), theirs["data_samples"]
    assert hasattr(preprocess, "_pipeline") == (steps == PADDING)
    assert np.array_equal(ours.pixels, theirs["inputs"])
    assert (ours.sizes.resized, ours.sizes.scale) == (sample.img_shape, sample.scale_factor)
