"""Each ablation config changes what its base does, and not only what it says."""

import re
from copy import deepcopy
from functools import cache

import pytest
import torch

from mmsgg.config.loading import CONFIG_ROOT, load_config
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.registry import DATA_SAMPLERS, DATASETS
from tests.helpers.tiny import batch, build, losses, sample, tiny_model

ABLATIONS = sorted((CONFIG_ROOT / "sgtr/ablations").glob("*.py"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=12, val=1, test=1)
    return DATASETS.build({"type": "SceneGraphDataset", "data_root": folder})


@pytest.fixture(scope="module")
def behaviour(dataset):
    """What a config does, with its head on the tiny detector."""

    @cache
    def observe(path):
        cfg, model_cfg = load_config(path), tiny_model("DETR")
        for part in "relation_head", "decoder", "retraining":
            model_cfg[part] = deepcopy(cfg.model.get(part))
        model_cfg.relation_head.layer_cfg.update(
            feedforward_dims=16, dropout=0.0, inner_dropout=0.0, num_heads=2
        )
        model_cfg.relation_head.max_pair_overlap = None  # All untrained boxes coincide.
        model = build(model_cfg)
        model.predicate_counts.copy_(torch.arange(1, 10))
        torch.manual_seed(1)
        data = batch(sample("a", 3, [(0, 1, 2), (2, 0, 1)], shape=(32, 32)))
        loss = model.parse_losses(losses(model, data))[0]
        loss.backward()
        learning = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
        data = model.data_preprocessor(data, False)
        (found,) = model.eval().propose(*data.values())
        pairs = found.candidates.pairs[:, :1] - [0, 1]  # Untrained nodes link to one entity.
        parts = found.candidates.logits, found.candidates.weights, found.entities.scores
        logits, weights = model.decoder.factors(pairs, *parts, model.predicate_counts.numpy())
        scores = torch.tensor(logits).sigmoid() * torch.tensor(weights)[:, None]
        sampler = DATA_SAMPLERS.build(
            {**cfg.train_dataloader.sampler, "dataset": dataset, "seed": 0}
        )
        return {
            "loss": loss.item(),
            "learning": list(learning),
            "idle": [name for name, gradient in learning.items() if not gradient.any()],
            "scores": scores.tolist(),
            "samples": [(draw.image, draw.ignore_rates) for draw in sampler],
            "steps": cfg.train_cfg.get("max_iters"),
        }

    return observe


def case(path):
    marks = () if "tiny" in path.stem else pytest.mark.slow
    return pytest.param(path, id=path.stem, marks=marks)


@pytest.mark.parametrize("path", list(map(case, ABLATIONS)))
def test_ablation_behaves_unlike_its_base(path, behaviour):
    base = (path.parent / re.search(r'_base_ = "(.*)"', path.read_text())[1]).resolve()
    assert behaviour(path) != behaviour(base)
    assert not [name for name in behaviour(path)["idle"] if not name.startswith("detector.")]


def test_the_same_config_behaves_the_same(behaviour):
    assert behaviour.__wrapped__(ABLATIONS[0]) == behaviour(ABLATIONS[0])
    assert len(ABLATIONS) >= 30
