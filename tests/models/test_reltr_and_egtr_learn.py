"""RelTR and EGTR learn through a whole run."""

import pytest

from mmsgg.engine.training import train
from tests.helpers.tiny import tiny_config


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reltr_tiny_shapes", "egtr_tiny_shapes"])
def test_four_scenes_are_learnt_by_heart(name, tmp_path):
    options = {"train_dataloader.dataset.max_images": 4, "val_dataloader.dataset.max_images": 4}
    options["val_dataloader.dataset.split"] = "train"
    for key in (
        "train_cfg.max_epochs",
        "train_cfg.val_interval",
        "default_hooks.checkpoint.interval",
    ):
        options[key] = 150
    scores = train(tiny_config(tmp_path, name, **options))
    assert scores["R@20"] >= 45
