"""Scores many weights of logit adjustment in one pass over the images."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmsgg.engine import runs
from mmsgg.errors import InputError
from mmsgg.models.boundary import set_predictions
from mmsgg.registry import RUNNERS

TAUS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0)
FOLDER = "sweep"


@torch.no_grad()
def sweep_adjustment(
    cfg: Config, model_file: str | Path, taus: Iterable[float] = TAUS, split: str = "val"
) -> dict[float, dict[str, Any]]:
    """The result of `mmsgg test` for each `logit_adjust_tau`. Only the decoder runs again."""
    runner = RUNNERS.build(_scoring_config(cfg, model_file, split))
    loop, model = runner.test_loop, runner.model.eval()
    runner.load_or_resume()
    metrics = {tau: deepcopy(runs.main_metric(loop)) for tau in sorted(taus)}
    for metric in metrics.values():
        metric.options, metric.out_file = replace(metric.options, task=model.task), None
    for batch in loop.dataloader:
        data = model.data_preprocessor(batch, False)
        samples = data["data_samples"]
        found = model.propose(data["inputs"], samples, model.task)
        for sample, proposals in zip(samples, found, strict=True):
            sample.set_metainfo({"task": model.task})
            for tau, metric in metrics.items():
                decoder = replace(model.decoder, logit_adjust_tau=tau)
                set_predictions(sample, model.postprocessor()(proposals, decoder))
                metric.process(None, [sample.to_dict()])
    for metric in metrics.values():
        metric.evaluate(len(loop.dataloader.dataset))
    return {tau: {"split": split, **metric.result} for tau, metric in metrics.items()}


def _scoring_config(cfg: Config, model_file: str | Path, split: str) -> Config:
    cfg = runs.with_checked_data(cfg)
    if split == "val" and cfg.get("val_dataloader"):
        cfg.test_dataloader = cfg.val_dataloader
    cfg = runs.scoring_config(cfg, model_file, FOLDER)
    cfg.launcher = "none"
    for dataset in runs.datasets(cfg, "test"):
        if not runs.has_split(dataset, split):
            raise InputError(
                f"{dataset.data_root} has no {split} split. Choose the weight on images that "
                "training held out (the dataset option holdout), or name a split with --split"
            )
        dataset.split = split
    return cfg
