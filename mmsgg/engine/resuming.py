"""What a resumed run must share with the run that it continues."""

import warnings
from operator import index
from typing import Any

from torch import is_tensor

from mmsgg.errors import InputError

# The optimisers that keep the same entries for every weight.
_UNIFORM = ("Adam", "AdamW", "SGD")


def run_settings(runner: Any) -> dict[str, Any]:
    """The settings on which the order of samples and the optimiser's state depend."""
    cfg = runner.cfg
    wrapper = cfg.get("optim_wrapper", {})
    per_rank = runner._randomness_cfg.get("diff_rank_seed", False)
    return {
        "--smoke": cfg.get("smoke", False),
        "--auto-scale-lr": (runner.auto_scale_lr or {}).get("enable", False),
        "the number of processes": runner.world_size,
        "the batch size": runner.train_dataloader.batch_size,
        "the number of steps in an epoch": len(runner.train_dataloader),
        "randomness.seed": runner.seed - runner.rank * per_rank,
        "optim_wrapper.accumulative_counts": wrapper.get("accumulative_counts", 1),
        "optim_wrapper.optimizer": str(wrapper.get("optimizer")),
        "optim_wrapper.paramwise_cfg": str(wrapper.get("paramwise_cfg")),
        "the size of each parameter group": [
            len(group["params"]) for group in runner.optim_wrapper.optimizer.param_groups
        ],
    }


def run_schedule(runner: Any) -> str:
    """What the learning rate at each step depends on besides; a resumed run may change it."""
    return f"{runner.max_iters} steps of {runner.cfg.get('param_scheduler')}"


def fit_checkpoint(runner: Any, checkpoint: dict) -> None:
    """Refuses another run's checkpoint, and moves this run's onto the config's schedule."""
    meta = checkpoint["meta"]
    for name, now in run_settings(runner).items():
        if (then := meta.get("settings", {}).get(name)) != now:
            raise InputError(
                f"{runner._load_from} cannot be resumed: {name} was {then}, and is now {now}. "
                "Repeat the first command with --resume, or start from these weights alone with "
                "--cfg-options load_from=CHECKPOINT and another --work-dir"
            )
    _check_state(runner, checkpoint)
    # MMEngine compares these as pickles, which differ for equal names. The runner has checked.
    meta["dataset_meta"] = runner.train_dataloader.dataset.metainfo
    if meta["schedule"] != run_schedule(runner):
        # A scheduler's state holds its old end, and would silently overrule the config.
        runner.logger.info(f"The schedule was {meta['schedule']}; it is {run_schedule(runner)}")
        _advance(runner.param_schedulers or [], meta["iter"], len(runner.train_dataloader))
        fresh = runner.optim_wrapper.state_dict()
        checkpoint["optimizer"] = fresh | {"state": checkpoint["optimizer"]["state"]}
        del checkpoint["param_schedulers"]
    else:
        schedulers = [each.state_dict() for each in runner.param_schedulers or []]
        _check_alike(checkpoint["param_schedulers"], schedulers)
        groups = runner.optim_wrapper.state_dict()["param_groups"]
        _check_alike(checkpoint["optimizer"]["param_groups"], groups)


def _check_state(runner: Any, checkpoint: dict) -> None:
    """torch and MMEngine load any state unchecked, and would fail on it at some later step."""
    meta, optimizer = checkpoint["meta"], checkpoint["optimizer"]
    if not 0 <= index(meta["epoch"]) == index(meta["iter"]) // len(runner.train_dataloader):
        raise ValueError(f"step {meta['iter']} is not in epoch {meta['epoch']}")
    if not 0 <= index(meta["seed"]) < 2**32:
        raise ValueError(f"{meta['seed']} is no seed")
    layouts = {
        frozenset((key, is_tensor(value)) for key, value in state.items())
        for state in optimizer["state"].values()
    }
    if len(layouts) > 1 and type(runner.optim_wrapper.optimizer).__name__ in _UNIFORM:
        raise ValueError("the optimiser's state is not whole for every weight")


def _check_alike(stored: list[dict], fresh: list[dict]) -> None:
    for old, new in zip(stored, fresh, strict=True):
        for key, value in new.items():
            if isinstance(value, bool):
                # Later versions of torch add switches, and fill them in when they load a state.
                alike = bool(old.get(key, value)) == value
            else:
                alike = value is None or _kind(old[key]) == _kind(value)
            if not alike:
                raise ValueError(f"{key} is not like {value!r}")


def _kind(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_kind, value))
    if isinstance(value, int | float):
        return type(float(value))
    return value if isinstance(value, str) else type(value)


def _advance(schedulers: list, steps: int, epoch_length: int) -> None:
    """Steps new schedulers in the order in which `steps` steps of training would have."""
    plain = [each for each in schedulers if not getattr(each, "need_val_args", False)]
    by_step = [each for each in plain if not each.by_epoch]
    at_epoch_end = by_step + [each for each in plain if each.by_epoch]
    with warnings.catch_warnings(action="ignore"):  # That no optimiser has stepped.
        for step in range(1, steps + 1):
            for scheduler in by_step if step % epoch_length else at_epoch_end:
                scheduler.step()
