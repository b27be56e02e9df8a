"""MMEngine's `init_dist` and its choice of model wrapper assume CUDA, even with gloo."""

import os
import subprocess
import warnings
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from mmengine.device import get_device
from mmengine.dist import init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel
from torch import nn

from mmsgg.errors import InputError

# Where each launcher puts the rank, the number of ranks, and the rank within its machine.
VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}
# Seconds. NCCL's own ten minutes may not cover the first rank's download of starting weights.
TIMEOUT = 3600


class Launched(NamedTuple):
    """This process's place in its job. `local_size` counts this machine's, as far as is known."""

    rank: int = 0
    size: int = 1
    local_size: int = 1


def launched(launcher: str) -> Launched:
    """What the launcher's variables say, before the process group starts."""
    if launcher == "none":
        return Launched()
    if missing := [name for name in VARIABLES[launcher] if name not in os.environ]:
        raise InputError(
            f"--launcher {launcher} needs the variable {missing[0]}, which that launcher sets. "
            "Start the run with tools/dist_train.sh, or leave the option out"
        )
    rank, size, local_rank = (int(os.environ[name]) for name in VARIABLES[launcher])
    return Launched(rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1)))


def join_ranks(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Starts the process group, if the run needs one: NCCL on GPUs, and gloo on CPUs."""
    if launcher == "none" or is_distributed():
        return
    rank, size, _ = launched(launcher)
    # MMEngine passes this argument, whose successor older versions of torch lack.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    # Channels-last gradients of 1x1 convolutions differ only in the strides of those unit axes.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    options = {"timeout": TIMEOUT, **dist_cfg}
    if get_device() != "cpu":
        init_dist(launcher, **options)
        return
    if launcher == "slurm" and "MASTER_ADDR" not in os.environ:
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    os.environ.setdefault("MASTER_PORT", str(options.get("port", 29500)))
    timeout = timedelta(seconds=options["timeout"])
    torch.distributed.init_process_group("gloo", rank=rank, world_size=size, timeout=timeout)


def wrap_for_cpu(model: nn.Module, options: dict[str, Any]) -> MMDistributedDataParallel:
    """MMEngine's wrapper without the `device_ids` that its runner always passes."""
    options = {key: value for key, value in options.items() if key != "type"}
    defaults = {"broadcast_buffers": False, "gradient_as_bucket_view": True}
    return MMDistributedDataParallel(model, **{**defaults, **options})
