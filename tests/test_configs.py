"""Every shipped config, found here and not listed, builds and trains a step."""

from copy import deepcopy

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from mmsgg.apis.configs import CONFIG_ROOT, load_config, shipped_configs
from mmsgg.apis.runs import use_data
from mmsgg.datasets.scenes_dataset import write_scenes
from mmsgg.engine.stored_config import from_stored, to_stored
from mmsgg.registry import DATASETS, MODELS


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=2, val=1, test=1)
    return folder


def shrink(part):
    """Makes every picture size in a pipeline small."""
    if isinstance(part, dict):
        if "scales" in part:
            part["scales"] = [(96, 96)]
        if "scale" in part:
            part["scale"] = (96, 96)
        part = list(part.values())
    if isinstance(part, list | tuple):
        for each in part:
            shrink(each)


def narrow(part):
    """Makes ResNets an eighth as wide and feed-forward layers small, and changes no structure."""
    if isinstance(part, dict):
        if "feedforward_channels" in part:
            part["feedforward_channels"] = 32
        if part.get("type") == "ResNet" and part["depth"] >= 50:
            part["base_channels"] = 8
        if isinstance(channels := part.get("in_channels"), list) and channels[-1] == 2048:
            part["in_channels"] = [count // 8 for count in channels]
        for each in part.values():
            narrow(each)


def cases():
    """Each config narrowed, and those that are no ablation at their full size too."""
    for name, path in shipped_configs().items():
        tiny = "tiny" in name
        if "swin" not in name:
            yield pytest.param(name, tiny, id=name)
        if path.parent.name != "ablations" and not tiny:
            yield pytest.param(name, True, id=f"{name}-full", marks=pytest.mark.slow)


def one_picture(dataset_cfg):
    shrink(dataset_cfg.pipeline)
    dataset_cfg.pop("filters", None)
    return {key: [value] for key, value in DATASETS.build(dataset_cfg)[0].items()}


@pytest.mark.parametrize(("name", "full_size"), list(cases()))
def test_config_trains_a_step_and_predicts(name, full_size, scenes):
    cfg = load_config(name)
    if not full_size:
        narrow(cfg.model)
    use_data(cfg, scenes)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmsgg"):
        model = MODELS.build(from_stored(to_stored(deepcopy(cfg.model))))
        optimiser = build_optim_wrapper(model, cfg.optim_wrapper)
        training, test = (
            one_picture(c.dataset) for c in (cfg.train_dataloader, cfg.test_dataloader)
        )
    reached = set()
    learning = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    for key, weight in learning.items():
        weight.register_post_accumulate_grad_hook(lambda _, key=key: reached.add(key))

    assert model.train_step(training, optimiser)["loss"].isfinite()
    assert reached == set(learning)
    (result,) = model.eval().test_step(test)
    assert result.pred_relations.scores.isfinite().all()


def test_config_names_are_unique():
    paths = [path for path in CONFIG_ROOT.rglob("*.py") if "_base_" not in path.parts]
    assert len(paths) == len(shipped_configs()) > 0
