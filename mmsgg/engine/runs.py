"""What training and testing share: the config's data, and the final score."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config
from mmengine.dist import is_main_process

from mmsgg import formats
from mmsgg.engine.hooks.labels import graph_metrics
from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.errors import InputError
from mmsgg.graph.files import replacing

METRICS_FILE = "metrics.json"


def datasets(cfg: Config) -> list[Any]:
    """The configs of the training, validation and test datasets that exist."""
    loaders = (cfg.get(f"{stage}_dataloader") for stage in ("train", "val", "test"))
    return [loader.dataset for loader in loaders if loader]


def use_data(cfg: Config, folder: str | Path) -> None:
    """Points every dataset at `folder`."""
    for dataset in datasets(cfg):
        dataset.data_root = str(folder)


def with_shared_holdout(cfg: Config) -> Config:
    """A copy in which the datasets of one folder all hold out the share that any of them names.

    With different shares, a model would be scored on pictures that it has trained on.
    """
    cfg = deepcopy(cfg)
    for named in filter(lambda dataset: dataset.get("holdout") is not None, datasets(cfg)):
        for other in datasets(cfg):
            if other.get("data_root") != named.get("data_root"):
                continue
            if other.get("holdout") not in (None, named.holdout):
                raise InputError(
                    f"holdout is both {named.holdout} and {other.holdout}; set it on one dataset"
                )
            other.holdout = named.holdout
    return cfg


def has_split(dataset: Any, split: str) -> bool:
    """Whether the folder of a dataset's config has `split`. Built-in scenes have them all."""
    if not dataset.get("data_root") or (split == "val" and dataset.get("holdout")):
        return True
    if not Path(dataset.data_root).exists():
        raise InputError(f"{dataset.data_root}: no such folder. Name your data with --data DIR")
    return split in formats.splits(dataset.data_root)


def choose_test_split(cfg: Config) -> None:
    """Tests on the validation split where the data has no test split."""
    dataset = cfg.test_dataloader.dataset
    if dataset.split == "test" and not has_split(dataset, "test"):
        dataset.split = "val"


def drop_stage(cfg: Config, stage: str) -> None:
    """Takes "train", "val" or "test" out of the config."""
    own = ["optim_wrapper", "param_scheduler"] if stage == "train" else [f"{stage}_evaluator"]
    for key in f"{stage}_dataloader", f"{stage}_cfg", *own:
        cfg[key] = None


def work_dir(cfg: Config, suffix: str = "") -> Path:
    """The config's work folder, or else one named after its file and `suffix`."""
    return Path(cfg.get("work_dir") or Path("work_dirs", Path(cfg.filename or "run").stem + suffix))


def scoring_config(cfg: Config, model: str | Path, folder: str) -> Config:
    """A copy that only tests `model`, and logs to a `folder` of its own below the work folder."""
    if not cfg.get("test_dataloader"):
        raise InputError("the config has no test_dataloader")
    cfg = deepcopy(cfg)
    cfg.work_dir, cfg.load_from, cfg.resume = str(work_dir(cfg) / folder), str(model), False
    for stage in "train", "val":
        drop_stage(cfg, stage)
    return cfg


def main_metric(loop: Any) -> SceneGraphMetric:
    """The metric whose scores are the result of a validation or test loop."""
    if not (metrics := graph_metrics(loop)):
        raise InputError("the evaluator needs a SceneGraphMetric")
    return metrics[0]


def last_result(loop: Any) -> dict[str, Any]:
    """The scores of a validation or test loop's latest pass, with the name of its split."""
    result = main_metric(loop).result
    return {"split": loop.dataloader.dataset.split, **result} if result else {}


def write_result(path: Path, result: dict[str, Any]) -> None:
    if is_main_process():
        with replacing(path) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
