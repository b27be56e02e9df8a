"""Scoring a trained model."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process

from mmsgg.config.value_types import checked_types
from mmsgg.engine import runs
from mmsgg.engine.devices import on_device
from mmsgg.engine.hooks.labels import graph_metrics
from mmsgg.engine.metric import checked_out_file
from mmsgg.engine.result import as_json
from mmsgg.engine.work_dir import METRICS_FILE
from mmsgg.graph.files import replacing
from mmsgg.models.accelerate.int8 import Int8
from mmsgg.models.accelerate.precision import fast_mode, fast_precision
from mmsgg.registry import RUNNERS


def score(
    cfg: Config,
    model: str | Path,
    split: str | None = None,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    fast: bool = False,
) -> dict[str, Any]:
    """Scores a model file or a checkpoint on the config's test data.

    Logs and metrics.json go into a folder of their own below `cfg.work_dir`, so that the record
    of the training run stays as it is.

    Args:
        split: by default "test", or "val" where the data has no test split.
        out: a JSON Lines file for the predictions.
        show_dir: a folder for a drawing of each prediction beside its ground truth.
        fast: run the network in bf16 where the hardware has it.
    """
    out = out and checked_out_file(out)
    whole = runs.with_checked_data(cfg)
    cfg = runs.scoring_config(whole, model, "test")
    if split:
        for dataset in runs.datasets(cfg, "test"):
            dataset.split = split
    else:
        runs.choose_test_split(cfg)
    if show_dir:
        cfg.default_hooks.drawing = {"type": "DrawingHook", "out_dir": str(show_dir)}

    with checked_types(whole), on_device(cfg):
        runner = RUNNERS.build(cfg)
        if out:
            runs.main_metric(runner.test_loop).out_file = out
        seen = runs.seen_triplets(whole)
        for metric in graph_metrics(runner.test_loop):
            metric.seen_triplets = seen
        if fast:
            runner.logger.info(f"Fast mode, in {fast_precision(get_device())}")
            # Around each step, since the test loop turns off any autocast that is around itself.
            precision = fast_mode(get_device(), Int8(runner.model))
            runner.model.test_step = precision(runner.model.test_step)
        runner.test()
    result = runs.last_result(runner.test_loop)
    if is_main_process():
        with replacing(Path(runner.log_dir, METRICS_FILE)) as partial:
            partial.write_bytes(as_json(result))
    return result
