"""tools/ablate.py and tools/sweep_adjustment.py."""

import csv
import json
import re
import statistics

import pytest

from mmsgg.engine.testing import score
from mmsgg.evaluation import Evaluator
from mmsgg.experiments import ablation
from mmsgg.models import SceneGraphModel
from tests.helpers.tiny import SIZES, tiny_config
from tools import ablate, sweep_adjustment

CONFIGS = ["sgtr_tiny_shapes", "sgtr_tiny_shapes_centre"]
SMALL = [f"{stage}_dataloader.dataset.sizes={SIZES}" for stage in ("train", "val", "test")]
SMALL = ["--cfg-options", "train_cfg.max_epochs=1", *SMALL]


def run(folder, *more):
    return ablate.main([*CONFIGS, "--seeds", "0", "1", "--work-dir", str(folder), *SMALL, *more])


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablation")
    assert run(folder) == 0
    return folder


def test_seeds_give_different_models(folder):
    models = [path.read_bytes() for path in folder.glob("*/seed_*/model.safetensors")]
    assert len(set(models)) == 4


def test_only_unfinished_runs_are_trained_and_the_table_sums_them_up(folder, monkeypatch):
    for seed, value in enumerate([10.0, 13.0]):
        (folder / CONFIGS[1] / f"seed_{seed}/metrics.json").write_text(json.dumps({"R@20": value}))
    (folder / CONFIGS[0] / "seed_1/metrics.json").unlink()
    trained, train = [], ablation.train
    monkeypatch.setattr(ablation, "train", lambda cfg: trained.append(cfg.work_dir) or train(cfg))
    assert run(folder) == 0
    assert trained == [str(folder / CONFIGS[0] / "seed_1")]
    base, other = rows(folder / "table.csv")
    assert base["changes"] == "" and other["changes"] == "neck.type=CentreAssembler"
    assert "ngmR@100 mean" in base and "score_wtd mean" not in base
    assert float(other["R@20 std"]) == statistics.stdev([10, 13])
    assert "CentreAssembler | 2 | 11.5 ± 2.1 |" in (folder / "table.md").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["train_cfg.max_epochs=2"], r"other settings \(now train_cfg.max_epochs=2\)"),
        (["model.relation_head.top_kk=2"], "unknown key"),
        (["--metrics", "R@21"], "no run reports 'R@21'"),
    ],
)
def test_mistakes_end_in_one_message(folder, more, message, capsys):
    assert run(folder, *more) == 1
    assert re.search(message, capsys.readouterr().err)


def test_the_sweep_equals_separate_tests_in_one_pass(folder, tmp_path, monkeypatch):
    model, name = tmp_path / "model.safetensors", CONFIGS[0]
    model.write_bytes((folder / name / "seed_0/model.safetensors").read_bytes())
    passes, network, graphs = [], SceneGraphModel.detect, []
    monkeypatch.setattr(SceneGraphModel, "detect", lambda *x: passes.append(1) or network(*x))
    match = Evaluator.match  # An untrained model recalls nothing, so the graphs are compared.
    monkeypatch.setattr(Evaluator, "match", lambda *x: graphs.append(x[2]) or match(*x))
    sweep_adjustment.main(
        [name, str(model), "--work-dir", str(tmp_path), "--taus", "1", "0", *SMALL]
    )
    assert len(passes) == 1 and (tmp_path / "sweep/val.png").stat().st_size
    swept = graphs[0::2], graphs[1::2]
    assert swept[0] != swept[1]
    for tau, row in enumerate(rows(tmp_path / "sweep/val.csv")):
        graphs.clear()
        cfg = tiny_config(tmp_path, name, **{"model.decoder.logit_adjust_tau": tau})
        assert row["mR@100"] == f"{score(cfg, model, 'val')['mR@100']:.2f}"
        assert graphs == swept[tau]
