"""What training and testing share: the config's data, and the final score."""

from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config
from mmengine.dist import is_main_process

from mmsgg import formats
from mmsgg.engine.labels_hook import graph_metrics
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


def default_work_dir(cfg: Config, suffix: str = "") -> str:
    return str(Path("work_dirs", Path(cfg.filename or "run").stem + suffix))


def last_result(loop: Any) -> dict[str, Any]:
    """The scores of a validation or test loop's latest pass, with the name of its split."""
    metrics = graph_metrics(loop)
    if not metrics:
        raise InputError("the evaluator needs a SceneGraphMetric")
    result = metrics[0].result
    return {"split": loop.dataloader.dataset.split, **result} if result else {}


def write_result(path: Path, result: dict[str, Any]) -> None:
    if is_main_process():
        with replacing(path) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
