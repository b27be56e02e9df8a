"""What a checkpoint holds of a run, and what a resumed run must share with that one."""

import hashlib
import warnings
from collections.abc import Iterator
from operator import index
from typing import Any

import msgspec
from mmengine.dist import all_gather_object
from mmengine.hooks import EarlyStoppingHook
from mmengine.runner import EpochBasedTrainLoop
from torch import is_tensor

from mmsgg.errors import InputError
from mmsgg.graph import Annotations
from mmsgg.upstream.random_state import get_random_state, random_state_kept, set_random_state

# The optimisers that keep the same entries for every weight.
_UNIFORM = ("Adam", "AdamW", "SGD")
_ADVICE = (
    "Repeat the first command with --resume, or start from these weights alone with "
    "--cfg-options load_from=CHECKPOINT and another --work-dir"
)


def validates(runner: Any) -> bool:
    """Whether the run has scores by which it may choose. Those of the test split never serve."""
    return runner.val_loop is not None and "test" not in runner.val_dataloader.dataset.split


def counts_epochs(runner: Any) -> bool:
    """False for `IterBasedTrainLoop`, whose whole run is one epoch."""
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def training_state(runner: Any, steps: int, labels: dict[str, str], validated: bool) -> dict:
    """All of a checkpoint but its header and weights, in MMEngine's layout. Every rank calls it."""
    meta = {
        "epoch": _epochs_in(runner, steps),
        "seed": runner.seed,
        "settings": run_settings(runner),
        "schedule": run_schedule(runner),
        "labels": labels,
        "dataset_meta": runner.train_dataloader.dataset.metainfo,
        "random_states": all_gather_object(get_random_state()),
        "validated": validated,
        "stopped": runner.train_loop.stop_training,
        "patience": [(hook.best_score, hook.wait_count) for hook in _stoppers(runner)],
    }
    return {
        "meta": meta,
        "optimizer": runner.optim_wrapper.state_dict(),
        "param_schedulers": [each.state_dict() for each in runner.param_schedulers or []],
        "message_hub": {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}},
    }


def _epochs_in(runner: Any, steps: int) -> int:
    return steps // len(runner.train_dataloader) if counts_epochs(runner) else 0


def _stoppers(runner: Any) -> list[EarlyStoppingHook]:
    return [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]


def label_digests(runner: Any) -> dict[str, str]:
    """A hash of the labels that the run learns from, and of those by which it chooses."""
    training = runner.train_dataloader.dataset
    digests = {"training": _digest(training.annotations, *training.extra_labels)}
    if runner.val_loop is not None:
        digests["validation"] = _digest(runner.val_dataloader.dataset.annotations)
    return digests


def _digest(*parts: Annotations) -> str:
    """Of the content alone, so that the files may be moved or saved again."""
    digest = hashlib.sha256()
    for part in parts:
        for number in range(len(part)):
            # Opening every mask file would take minutes.
            graph = part.graph(number, masks=part.mask_file(number) is None)
            entities = [(each.label, each.bbox, each.crowd, each.mask) for each in graph.entities]
            relations = [(each.subject, each.object, each.predicate) for each in graph.relations]
            digest.update(msgspec.msgpack.encode((graph.key, entities, relations)))
    return digest.hexdigest()


def run_settings(runner: Any) -> dict[str, Any]:
    """The settings on which the order of samples and the optimiser's state depend."""
    cfg = runner.cfg
    wrapper = cfg.get("optim_wrapper", {})
    per_rank = runner._randomness_cfg.get("diff_rank_seed", False)
    return {
        "--smoke": cfg.get("smoke", False),
        "--auto-scale-lr": (runner.auto_scale_lr or {}).get("enable", False),
        "the number of processes": runner.world_size,
        "the batch size": runner.train_dataloader.batch_sampler.batch_size,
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


def fit_checkpoint(runner: Any, checkpoint: dict) -> dict:
    """Refuses another run's checkpoint, and moves this run's onto the config's schedule.

    Returns:
        What `go_on` needs.
    """
    meta = checkpoint["meta"]
    if change := next(_changes(runner, checkpoint), None):
        raise InputError(f"{runner._load_from} cannot be resumed: {change}. {_ADVICE}")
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
    for hook, (best, waited) in zip(_stoppers(runner), meta.get("patience", ()), strict=False):
        hook.best_score, hook.wait_count = float(best), index(waited)
    runner.train_loop.stop_training = bool(meta.get("stopped") and _stoppers(runner))
    random_state = meta["random_states"][runner.rank]
    with random_state_kept():  # Tried here, where a failure is blamed on the checkpoint.
        set_random_state(random_state)
    return {"random_state": random_state, "validated": meta.get("validated")}


def go_on(runner: Any, resumed: dict) -> None:
    """Does what the unbroken run did between its checkpoint and its next step.

    A checkpoint is written before validation, by which `save_best`, early stopping and plateau
    schedulers then decide.
    """
    loop = runner.train_loop
    done = runner.epoch if counts_epochs(runner) else runner.iter
    between_epochs = not counts_epochs(runner) or runner.iter % len(runner.train_dataloader) == 0
    loop._decide_current_val_interval()
    due = (between_epochs and done % loop.val_interval == 0) or runner.iter == runner.max_iters
    if runner.val_loop is not None and due and done >= loop.val_begin and not resumed["validated"]:
        runner.val_loop.run()
    set_random_state(resumed["random_state"])


def _changes(runner: Any, checkpoint: dict) -> Iterator[str]:
    meta = checkpoint["meta"]
    for name, now in run_settings(runner).items():
        if (then := meta.get("settings", {}).get(name)) != now:
            yield f"{name} was {then}, and is now {now}"
    for name, now in label_digests(runner).items():
        if meta.get("labels", {}).get(name, now) != now:
            yield f"the {name} labels have changed since it was written"
    # All that the checkpoints of version 0.1 say about their labels.
    counts = msgspec.json.decode(checkpoint["header"]["predicate_counts"])
    if counts != runner.train_dataloader.dataset.predicate_counts().tolist():
        yield "the training labels have changed since it was written"


def _check_state(runner: Any, checkpoint: dict) -> None:
    """torch and MMEngine load any state unchecked, and would fail on it at some later step."""
    meta, optimizer = checkpoint["meta"], checkpoint["optimizer"]
    if not 0 <= index(meta["epoch"]) == _epochs_in(runner, index(meta["iter"])):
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
