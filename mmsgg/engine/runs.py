"""What training and testing share: the config's data, and the final score."""

from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmsgg import formats
from mmsgg.config.wrappers import unwrapped
from mmsgg.datasets.wrappers import check_loader
from mmsgg.engine.hooks.labels import graph_metrics
from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.errors import InputError
from mmsgg.registry import DATASETS

STAGES = ("train", "val", "test")


def datasets(cfg: Config, *stages: str) -> list[Any]:
    """The configs of the datasets of these stages, by default all three, without wrappers."""
    loaders = (cfg.get(f"{stage}_dataloader") for stage in stages or STAGES)
    return [dataset for loader in loaders if loader for dataset in unwrapped(loader.dataset)]


def use_data(cfg: Config, folder: str | Path) -> None:
    """Points the datasets at `folder`. Of several that are concatenated, it replaces the first
    one's folder, and the others stay."""
    for own in filter(None, (datasets(cfg, stage) for stage in STAGES)):
        first = own[0].get("data_root")
        for dataset in own:
            if dataset.get("data_root") == first:
                dataset.data_root = str(folder)


def with_checked_data(cfg: Config) -> Config:
    """A copy in which training knows every held-out image. Refuses a loader that cannot work."""
    cfg = deepcopy(cfg)
    for stage in STAGES:
        if loader := cfg.get(f"{stage}_dataloader"):
            check_loader(loader, stage)
    _share_holdout(cfg)
    for training in datasets(cfg, "train"):
        # A training split finds the other splits of its own folder by itself.
        own = _folder(training) if training.get("split", "train") == "train" else None
        if elsewhere := [
            {key: scored.get(key) for key in ("data_root", "split", "holdout")}
            for scored in datasets(cfg, "val", "test")
            if _folder(scored) not in (None, own)
        ]:
            training.held_out = elsewhere
    return cfg


def _folder(dataset: Any) -> Path | None:
    return Path(dataset.data_root).expanduser().resolve() if dataset.get("data_root") else None


def _share_holdout(cfg: Config) -> None:
    """Makes the datasets of one folder hold out the share that any of them names. With different
    shares, a model would be scored on images that it has trained on."""
    for named in filter(lambda dataset: dataset.get("holdout") is not None, datasets(cfg)):
        for other in datasets(cfg):
            if _folder(other) != _folder(named):
                continue
            if other.get("holdout") not in (None, named.holdout):
                raise InputError(
                    f"holdout is both {named.holdout} and {other.holdout}; set it on one dataset"
                )
            other.holdout = named.holdout


def has_split(dataset: Any, split: str) -> bool:
    """Whether the folder of a dataset's config has `split`. Built-in scenes have them all."""
    if not dataset.get("data_root") or (split == "val" and dataset.get("holdout")):
        return True
    if not Path(dataset.data_root).exists():
        raise InputError(f"{dataset.data_root}: no such folder. Name your data with --data DIR")
    return split in formats.splits(dataset.data_root)


def has_data(cfg: Config, stage: str) -> bool:
    """Whether the config has this stage, and its folders have the splits that it names."""
    own = datasets(cfg, stage)
    return bool(own) and all(has_split(each, each.get("split", "train")) for each in own)


def choose_test_split(cfg: Config) -> None:
    """Tests on the validation split where the data has no test split."""
    for dataset in datasets(cfg, "test"):
        if dataset.split == "test" and not has_split(dataset, "test"):
            dataset.split = "val"


def seen_triplets(cfg: Config) -> Counter[tuple[str, str, str]] | None:
    """The triplets of the config's training labels, if it has any."""
    if not has_data(cfg, "train"):
        return None
    cfg = deepcopy(cfg)
    for dataset in datasets(cfg, "train"):
        dataset.pipeline = ()
    return DATASETS.build(cfg.train_dataloader.dataset).seen_triplets()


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
