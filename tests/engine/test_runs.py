import pytest

from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from tests.helpers.tiny import tiny_config


@pytest.mark.parametrize("stage", ["train", "val"])
def test_a_holdout_set_on_one_dataset_keeps_its_pictures_out_of_training(stage, tmp_path):
    cfg = tiny_config(tmp_path, **{f"{stage}_dataloader.dataset.holdout": 0.667})
    assert train(cfg)["images"] == 8
    # The other 4 of the 12 pictures make one batch.
    assert read_model(tmp_path / "iter_1.pth").training["meta"]["epoch"] == 1
    assert score(cfg, tmp_path / "model.safetensors", "val")["images"] == 8


def test_two_different_holdouts_are_refused(tmp_path):
    shares = {"train_dataloader.dataset.holdout": 0.25, "val_dataloader.dataset.holdout": 0.5}
    with pytest.raises(InputError, match=r"holdout is both 0\.25 and 0\.5"):
        train(tiny_config(tmp_path, **shares))
