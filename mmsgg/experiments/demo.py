"""The demo: generate scenes, train from nothing, score held-out scenes and draw some."""

import shutil
from pathlib import Path
from typing import Any

from mmsgg import formats
from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.dataset import SIZES, cached_scenes
from mmsgg.engine import runs
from mmsgg.engine.training import train
from mmsgg.engine.work_dir import MODEL_FILE
from mmsgg.evaluation import Evaluator, Options
from mmsgg.evaluation.baseline import FrequencyBaseline
from mmsgg.graph import Annotations
from mmsgg.inference.inferencer import SceneGraphInferencer
from mmsgg.visualization.saving import save_drawing

CONFIG = "dsgg_tiny_shapes"
DRAWN = 6
PICTURES, SCENES = "pictures", "scenes"


def run_demo(
    work_dir: Path, overwrite: bool = False, device: str | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the scores of the model and of the frequency baseline, on the same scenes."""
    folder = cached_scenes(*SIZES)
    cfg = load_config(CONFIG, {"work_dir": str(work_dir), "default_hooks.logger.interval": 125})
    cfg.device = device
    runs.use_data(cfg, folder)
    result = train(cfg, overwrite)
    _copy_once(folder, work_dir / SCENES)
    held_out = formats.read(folder, result["split"])
    _draw(work_dir, held_out)
    return result, _baseline_scores(formats.read(folder, "train"), held_out)


def _copy_once(scenes: Path, copy: Path) -> None:
    """Out of the cache, so that other commands can be tried on them. Replaces nothing."""
    if not copy.exists():
        partial = copy.with_name(f".partial-{copy.name}")
        shutil.copytree(scenes, partial, dirs_exist_ok=True).rename(copy)


def _baseline_scores(training: Annotations, held_out: Annotations) -> dict[str, Any]:
    baseline, evaluator = FrequencyBaseline(training), Evaluator(held_out.vocabulary, Options())
    return evaluator.result([evaluator.match(each, baseline.predict(each)) for each in held_out])


def _draw(work_dir: Path, scenes: Annotations) -> None:
    """From the saved file alone, as a user's own images would be."""
    paths = [scenes.picture_path(index) for index in range(DRAWN)]
    graphs = SceneGraphInferencer(work_dir / MODEL_FILE)(paths)
    for path, graph in zip(paths, graphs, strict=True):
        save_drawing(graph.draw(), work_dir / PICTURES, path.stem)
