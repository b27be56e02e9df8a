import sys
import warnings

import pytest
import torch

from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.upstream.compiled_ops import has_compiled_ops
from mmsgg.upstream.opencv import require_opencv
from tests.helpers.tiny import batch, build, losses, sample, tiny_config, tiny_model


@pytest.mark.skipif(has_compiled_ops(), reason="mmcv's compiled extension is installed")
def test_mmcv_ops_import_and_a_missing_one_says_why():
    from mmcv.ops import bbox_overlaps

    with pytest.raises(NotImplementedError, match=r"'bbox_overlaps' needs mmcv's compiled"):
        bbox_overlaps(torch.ones(1, 4), torch.ones(1, 4))


def test_opencv_that_cannot_load_gets_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match="opencv-python-headless"):
        require_opencv()


def test_a_missing_tensorboard_gets_the_fix(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    cfg, backend = tiny_config(tmp_path), {"type": "TensorboardVisBackend"}
    cfg.visualizer = {"type": "Visualizer", "name": "no board", "vis_backends": [backend]}
    with pytest.raises(InputError, match=r"pip install .*tensorboard"):
        train(cfg)


def test_a_detr_step_raises_no_warning():
    model = build(tiny_model("DETR"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        losses(model, batch(sample("a", 2)))
    assert not caught
