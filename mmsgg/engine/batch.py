"""Keeps a paper's batch and its total of images on any number of processes.

A config states the paper's images per update as `auto_scale_lr.base_batch_size`, and counts its
steps in batches of that size.
"""

from mmengine.config import Config

# The arguments of schedulers that count steps, where `by_epoch` is false.
_COUNTS = ("begin", "end", "milestones", "T_max", "step_size", "total_steps", "periods")


def keep_recipe(cfg: Config, processes: int) -> str | None:
    """Changes the batch size, the accumulation and the step counts of `cfg`, and says how.

    Accumulation that the config states is kept, and so is the batch under --auto-scale-lr.
    """
    base = (cfg.get("auto_scale_lr") or {}).get("base_batch_size", 0)
    size = stated = cfg.train_dataloader.get("batch_size", 1)
    if not all(isinstance(count, int) and count > 0 for count in (base, size)):
        return None
    steps, scales = cfg.optim_wrapper.get("accumulative_counts"), cfg.auto_scale_lr.get("enable")
    if not steps and not scales:
        size, steps = split_batch(base, processes, size)
        cfg.train_dataloader.batch_size = size
        if steps > 1:
            cfg.optim_wrapper.accumulative_counts = steps
    if processes * size == base and size == stated and steps in (None, 1):
        return None
    total = processes * size * (steps or 1)
    said = (
        f"An update has {total} images: processes {processes} x batch_size {size} x accumulated "
        f"steps {steps or 1}. The config is made for {base}"
    )
    if total != base and not scales:
        said += "; --auto-scale-lr would scale the learning rate to suit"
    if (factor := base / (processes * size)) != 1 and _stretch(cfg, factor):
        said += f". Counts of steps are multiplied by {factor:.3g}, to keep the total of images"
    return said


def split_batch(base: int, processes: int, largest: int) -> tuple[int, int]:
    """The batch size, up to `largest`, and the accumulated steps that come to `base` images.

    Where none do, the largest batch that comes within an eighth of it, or else the nearest.
    """

    def cost(option: tuple[int, int]) -> tuple[bool, float, int]:
        error = abs(processes * option[0] * option[1] - base)
        return error > 0, max(error, base / 8), -option[0]

    sizes = range(1, largest + 1)
    return min(((size, max(round(base / (processes * size)), 1)) for size in sizes), key=cost)


def _stretch(cfg: Config, factor: float) -> bool:
    """Multiplies every count of steps in the schedule, and tells whether there was any."""
    by_step = cfg.train_cfg.get("by_epoch") is False or "IterBased" in str(
        cfg.train_cfg.get("type")
    )
    loop_keys = ("max_iters", "min_iters", *(("val_interval", "val_begin") if by_step else ()))
    counts = [] if cfg.get("smoke") else [(cfg.train_cfg, key) for key in loop_keys]
    schedulers = cfg.get("param_scheduler") or []
    for scheduler in schedulers if isinstance(schedulers, list | tuple) else [schedulers]:
        if not scheduler.get("by_epoch", True):
            counts += [(scheduler, key) for key in _COUNTS]
            if "Exponential" in str(scheduler.get("type")):
                scheduler.gamma **= 1 / factor

    def stretched(count: int | list[int]) -> int | list:
        if isinstance(count, list | tuple):
            return list(map(stretched, count))
        return max(round(count * factor), 1)

    counts = [(part, key) for part, key in counts if part.get(key)]
    for part, key in counts:
        part[key] = stretched(part[key])
    return bool(counts)
