"""Every shipped config, found here and not listed, builds and trains a step."""

from copy import deepcopy

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from mmsgg.config.loading import CONFIG_ROOT, load_config, shipped_configs
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.runs import datasets, use_data
from mmsgg.engine.training import shorten_to_smoke_test, train
from mmsgg.modelfile.header import from_stored, to_stored
from mmsgg.registry import DATASETS, MODELS
from tests.helpers import native_layouts
from tests.helpers.tiny import narrow, shrink


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=2, val=1, test=1)
    return folder


def cases():
    """Each config narrowed, and those that are no ablation at their full size too."""
    for name, path in shipped_configs().items():
        tiny = "tiny" in name
        if "swin" not in name:
            yield pytest.param(name, tiny, id=name)
        if path.parent.name != "ablations" and not tiny:
            yield pytest.param(name, True, id=f"{name}-full", marks=pytest.mark.slow)


def one_picture(dataset_cfg, fixed_size):
    if not fixed_size:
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
            one_picture(c.dataset, full_size and "owl" in name)
            for c in (cfg.train_dataloader, cfg.test_dataloader)
        )
    reached = set()
    learning = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    for key, weight in learning.items():
        weight.register_post_accumulate_grad_hook(lambda _, key=key: reached.add(key))

    assert model.train_step(training, optimiser)["loss"].isfinite()
    assert reached == set(learning)
    (result,) = model.eval().test_step(test)
    assert result.pred_relations.scores.isfinite().all()


@pytest.mark.slow
def test_mmengine_alone_reads_every_config():
    for path in shipped_configs().values():
        assert Config.fromfile(path).runner_type == "SceneGraphRunner"


def test_config_names_are_unique():
    paths = [path for path in CONFIG_ROOT.rglob("*.py") if "_base_" not in path.parts]
    assert len(paths) == len(shipped_configs()) > 0


LAYOUTS = {
    "vg": native_layouts.write_vg150,
    "psg": native_layouts.write_psg,
    "oiv6": native_layouts.write_oiv6,
    "gqa": native_layouts.write_gqa,
}
PAPER_CONFIGS = [
    name
    for name, path in shipped_configs().items()
    if name.rpartition("_")[2] in LAYOUTS and path.parent.parent == CONFIG_ROOT
]


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER_CONFIGS)
def test_paper_config_passes_a_smoke_run_on_its_native_layout(name, tmp_path):
    cfg = load_config(name, {"work_dir": str(tmp_path / "run"), "train_dataloader.batch_size": 1})
    use_data(cfg, LAYOUTS[name.rpartition("_")[2]](tmp_path / "data"))
    cfg.model.pretrained = cfg.load_from = None
    narrow(cfg.model)
    shrink([dataset.pipeline for dataset in datasets(cfg)])
    shorten_to_smoke_test(cfg)
    result = train(cfg)
    assert result["images"] > 0
    assert 0 <= result["R@100"] <= 100
