"""Which device a run uses. It is named at once, and never the CPU in place of a faulty GPU."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.config import Config
from mmengine.device import utils as mmengine_device

from mmsgg.errors import InputError
from mmsgg.upstream.distributed import launched

# MMEngine chooses when it is imported, and everything in it reads that one variable.
_MMENGINES_CHOICE = mmengine_device.DEVICE
_OR_CPU = "To run on the CPU instead, pass --device cpu"
_OTHER_BUILD = "install a build of torch and torchvision for {}; see pytorch.org/get-started"


class OutOfMemoryError(InputError, torch.OutOfMemoryError):
    """torch's error, with the options that help."""


def choose_device(wanted: str | None, launcher: str) -> str:
    """Makes `wanted`, or else the best device, the one that MMEngine uses, and describes it."""
    if wanted and not re.fullmatch(r"cpu|cuda(:\d+)?", wanted):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not {wanted!r}")
    size = launched(launcher).size
    processes = f", {size} processes" if size > 1 else ""
    if wanted != "cpu" and torch.cuda.is_available():
        mmengine_device.DEVICE = "cuda"
        return f"Device: {_choose_gpus(wanted or 'cuda', launcher)}{processes}"
    if wanted != "cpu" and (fault := _gpu_fault()):
        raise InputError(f"{fault}. {_OR_CPU}")
    if wanted and wanted != "cpu":
        raise InputError(f"--device {wanted}: torch {torch.__version__} finds no NVIDIA GPU")
    # MMEngine's InstanceData refuses indices that lie on mps.
    is_cpu = wanted or _MMENGINES_CHOICE in ("cpu", "cuda", "mps")
    mmengine_device.DEVICE = "cpu" if is_cpu else _MMENGINES_CHOICE
    if not is_cpu:
        return f"Device: {_MMENGINES_CHOICE}{processes}"
    why = (
        "MMEngine cannot train on Apple's mps" if _MMENGINES_CHOICE == "mps" else "no GPU in sight"
    )
    return f"Device: CPU{'' if wanted else f' ({why})'}{processes}"


def _choose_gpus(wanted: str, launcher: str) -> str:
    count, (_, _, number) = torch.cuda.device_count(), wanted.partition(":")
    if launcher == "none":
        used = [int(number or torch.cuda.current_device())]
        if used[0] >= count:
            raise InputError(f"--device {wanted}: the GPUs are numbered from 0 to {count - 1}")
    elif number:
        raise InputError("each process takes its own GPU; choose them with CUDA_VISIBLE_DEVICES")
    elif (needed := launched(launcher).local_size) > count:
        raise InputError(
            f"{needed} processes need {needed} GPUs, and this machine shows {count}. Start fewer, "
            "or check CUDA_VISIBLE_DEVICES; a paper's config keeps its batch on any number"
        )
    else:
        used = list(range(needed))
    for index in used:
        _check_kernels(index)
    if number:
        torch.cuda.set_device(used[0])
    return ", ".join(f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in used)


def _check_kernels(index: int) -> None:
    """torch only warns of a GPU that it has no code for, and fails at the first operation."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    has = torch.cuda.get_device_capability(index)
    # A kernel runs on later GPUs of its major version, and PTX on all later ones.
    fits = [
        (int(major), int(minor)) <= has and (kind == "compute" or int(major) == has[0])
        for kind, major, minor in built
    ]
    if fits and not any(fits):
        older = has < min((int(major), int(minor)) for _, major, minor in built)
        raise InputError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
            f"(compute capability {has[0]}.{has[1]}): "
            f"{_OTHER_BUILD.format('CUDA 12.6' if older else 'a later CUDA')}. {_OR_CPU}"
        )


def _gpu_fault() -> str | None:
    """Why torch cannot use this machine's NVIDIA GPU, if it has one that is not hidden."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        return "the NVIDIA driver does not answer nvidia-smi"
    if "version mismatch" in listed.stdout:
        return "the NVIDIA driver has been updated since this machine started: restart it"
    if listed.returncode or not listed.stdout.strip():
        return None
    name, _, driver = listed.stdout.strip().splitlines()[0].partition(", ")
    found = f"torch {torch.__version__} cannot use this machine's {name}"
    if not torch.version.cuda:
        return f"{found}, since it was built without CUDA: {_OTHER_BUILD.format('CUDA')}"
    hidden = f"check CUDA_VISIBLE_DEVICES={visible}, " if visible else ""
    return (
        f"{found}, whose driver is {driver or 'unknown'}. This torch needs a driver for CUDA "
        f"{torch.version.cuda}: {hidden}update the driver, or "
        f"{_OTHER_BUILD.format('the CUDA version that nvidia-smi shows')}"
    )


@contextmanager
def on_device(cfg: Config) -> Iterator[None]:
    """Surrounds a run: explains a lack of memory, and gives MMEngine its device back."""
    before = mmengine_device.DEVICE
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        lacking = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not lacking and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        wanted = re.search(r"ried to allocate ([\d.]+ \w+)", str(error))
        raise OutOfMemoryError(
            f"out of {mmengine_device.DEVICE.replace('cuda', 'gpu').upper()} memory"
            f"{f' when asking for {wanted[1]} more' if wanted else ''}. These help:\n  "
            + "\n  ".join(_memory_savers(cfg))
        ) from error
    finally:
        mmengine_device.DEVICE = before


def _memory_savers(cfg: Config) -> Iterator[str]:
    for stage in "train", "val", "test":
        if (size := (cfg.get(f"{stage}_dataloader") or {}).get("batch_size", 1)) > 1:
            yield f"--cfg-options {stage}_dataloader.batch_size={size // 2}"
    if cfg.get("train_dataloader"):
        if cfg.optim_wrapper.get("type", "OptimWrapper") == "OptimWrapper":
            yield "--amp"
        if backbone := cfg.model.detector.get("backbone"):
            blocks = ".stages.*.blocks.*" if backbone.type.endswith("SwinTransformer") else ""
            yield f"--cfg-options 'activation_checkpointing=[detector.backbone{blocks}]'"
    else:
        yield "--fast"
    yield "smaller images, by the scale of the pipeline's Resize"
