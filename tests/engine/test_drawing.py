import json

import numpy as np
import pytest
from PIL import Image

from mmsgg.cli import main
from mmsgg.datasets.synthetic.dataset import cached_scenes
from mmsgg.engine import SceneGraphVisualizer
from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.registry import DATASETS
from tests.helpers.tiny import SIZES, build, tiny_config


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    cfg = tiny_config(folder)
    cfg.custom_hooks = [
        {"type": "DrawingHook", "limit": 2},
        {"type": "DrawingHook", "out_dir": str(folder / "shown"), "limit": 1},
    ]
    train(cfg)
    return folder


def test_validation_sends_drawings_to_the_backends_or_a_folder(run):
    sent = {path.name for path in run.glob("*/vis_data/vis_image/val_*")}
    assert sent == {"val_00000_3.png", "val_00001_3.png"}
    assert (run / "shown/iter_3/val_00000.png").is_file()


def test_show_dir_draws_every_image_and_spares_the_pictures(run, tmp_path):
    (own := tmp_path / "shown/test_00000.png").parent.mkdir()
    own.write_bytes(b"a user's file")
    score(tiny_config(tmp_path), run / "model.safetensors", show_dir=own.parent)
    assert own.read_bytes() == b"a user's file"
    assert len(list(own.parent.iterdir())) == 1 + SIZES[2]


def test_predict_then_evaluate_scores_as_test_does(run, tmp_path, capsys):
    model, data = run / "model.safetensors", cached_scenes(*SIZES)
    tested = score(tiny_config(tmp_path), model)
    options = ["--model", str(model), "--top-k", "1000", "--out", str(tmp_path)]
    assert main(["predict", str(data / "images/test_*"), *options]) == 0
    capsys.readouterr()
    main(["evaluate", str(data / "test.json"), str(tmp_path / "graphs.jsonl"), "--json"])
    evaluated = json.loads(capsys.readouterr().out)
    assert all(evaluated[name] == tested[name] for name in ("R@20", "R@100", "ngR@100"))


def test_the_visualizer_keeps_a_name_inside_its_folder(tmp_path):
    cfg = tiny_config()
    dataset = DATASETS.build(cfg.val_dataloader.dataset)
    (sample,) = build(cfg.model).eval().test_step({k: [v] for k, v in dataset[0].items()})
    backends = [{"type": "LocalVisBackend"}]
    visualizer = SceneGraphVisualizer(vis_backends=backends, save_dir=str(tmp_path))
    visualizer.dataset_meta = dataset.metainfo
    for name, draw_gt in ("../../a", True), ("b", False):
        visualizer.add_datasample(name, np.zeros((128, 128, 3), np.uint8), sample, draw_gt)
    both, alone = sorted((tmp_path / "vis_data/vis_image").iterdir())
    with Image.open(both) as tall, Image.open(alone) as short:
        assert tall.height > short.height
