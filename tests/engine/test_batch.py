from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.config.loading import load_config
from mmsgg.engine.batch import keep_recipe, split_batch
from mmsgg.engine.training import train
from mmsgg.modelfile.loading import read_model
from tests.helpers.stored import CHECKPOINT, stored_run


@pytest.fixture(scope="module")
def sgtr():
    return load_config("sgtr_r101_vg")


@pytest.mark.parametrize(
    ("processes", "options", "expected"),
    [
        (1, {}, (6, 4, 600_000)),
        (3, {}, (4, 2, 300_000)),
        (4, {}, (6, 1, 150_000)),
        (5, {}, (5, 1, 144_000)),
        (8, {}, (3, 1, 150_000)),
        (4, {"train_dataloader.batch_size": 2}, (2, 3, 450_000)),
        (1, {"auto_scale_lr.enable": True}, (6, 1, 600_000)),
        (1, {"optim_wrapper.accumulative_counts": 2}, (6, 2, 600_000)),
        (1, {"auto_scale_lr": None}, (6, 1, 150_000)),
    ],
)
def test_a_papers_schedule_is_kept(sgtr, processes, options, expected):
    cfg = deepcopy(sgtr)
    cfg.merge_from_dict(options)
    stated = deepcopy(cfg)
    said = keep_recipe(cfg, processes)
    size, steps = cfg.train_dataloader.batch_size, cfg.train_cfg.max_iters
    assert (size, cfg.optim_wrapper.get("accumulative_counts", 1), steps) == expected
    assert cfg.param_scheduler[1].milestones[0] == 0.6 * steps
    assert (said is None) == (cfg.to_dict() == stated.to_dict())


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 16), st.integers(1, 16), st.integers(1, 8))
def test_a_batch_that_the_processes_divide_is_kept_exactly(share, processes, largest):
    size, steps = split_batch(share * processes, processes, largest)
    assert size * steps == share and size <= largest
    assert all(share % larger for larger in range(size + 1, largest + 1))


def test_small_batches_see_the_images_and_make_the_updates_of_the_large_one(tmp_path, capsys):
    for size in 1, 2:
        cfg = stored_run(tmp_path / str(size), auto_scale_lr={"base_batch_size": 2})
        cfg.train_cfg.max_iters, cfg.train_dataloader.batch_size = 3, size
        train(cfg)
    small, large = (
        read_model(tmp_path / name).training for name in ("1/iter_6.pth", "2/iter_3.pth")
    )
    assert small["meta"]["epoch"] == large["meta"]["epoch"] == 3
    assert small["optimizer"]["state"][0]["step"] == large["optimizer"]["state"][0]["step"] == 3
    assert capsys.readouterr().out.count("batch_size 1 x accumulated steps 2") == 1


def test_a_run_of_version_1_goes_on_with_the_batch_that_it_had(tmp_path):
    train(stored_run(tmp_path, resume=str(CHECKPOINT), auto_scale_lr={"base_batch_size": 2}))
    steps = read_model(tmp_path / "iter_300.pth").training["optimizer"]["state"][0]["step"]
    assert steps == 300
