"""What a resumed run must share with the run that it continues."""

import warnings
from typing import Any

from mmsgg.errors import InputError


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
    # MMEngine compares these as pickles, which differ for equal names. The runner has checked.
    meta["dataset_meta"] = runner.train_dataloader.dataset.metainfo
    if meta["schedule"] != run_schedule(runner):
        # A scheduler's state holds its old end, and would silently overrule the config.
        runner.logger.info(f"The schedule was {meta['schedule']}; it is {run_schedule(runner)}")
        _advance(runner.param_schedulers or [], meta["iter"], len(runner.train_dataloader))
        fresh = runner.optim_wrapper.state_dict()
        checkpoint["optimizer"] = fresh | {"state": checkpoint["optimizer"]["state"]}
        del checkpoint["param_schedulers"]


def _advance(schedulers: list, steps: int, epoch_length: int) -> None:
    """Steps new schedulers in the order in which `steps` steps of training would have."""
    plain = [each for each in schedulers if not getattr(each, "need_val_args", False)]
    by_step = [each for each in plain if not each.by_epoch]
    at_epoch_end = by_step + [each for each in plain if each.by_epoch]
    with warnings.catch_warnings(action="ignore"):  # That no optimiser has stepped.
        for step in range(1, steps + 1):
            for scheduler in by_step if step % epoch_length else at_epoch_end:
                scheduler.step()
