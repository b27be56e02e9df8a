"""The one place where a PyTorch checkpoint is read.

MMEngine pickles its log buffers and configs into checkpoints, so `weights_only=True` refuses them.
Other training scripts add their parsed arguments.
"""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import torch

from mmsgg.errors import InputError

# What those objects name. None of it is allowed: each name is bound to `_Inert` instead. A log
# buffer pickles its methods through getattr, which for real would reach any callable.
LOG_NAMES = (
    "builtins.getattr",
    "mmengine.config.config.ConfigDict",
    "mmengine.logging.history_buffer.HistoryBuffer",
    *(
        f"mmengine.logging.history_buffer.HistoryBuffer.{n}"
        for n in ("min", "max", "mean", "current")
    ),
    *(f"pathlib.{kind}Path" for kind in ("Posix", "Windows")),
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{n}" for c in ("core", "_core") for n in ("_reconstruct", "scalar")),
)


class _Inert:
    """Takes any arguments and any state, and keeps none of them."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def load_pickle(path: Path, with_logs: bool = False) -> dict:
    """Reads a checkpoint with `weights_only=True`, and never falls back to an unsafe load.

    Args:
        with_logs: accept MMEngine's logging objects, as stand-ins that do nothing, and an
            `argparse.Namespace`, which only holds values.
    """
    stand_ins: list[Any] = [argparse.Namespace, *((_Inert, name) for name in LOG_NAMES)]
    try:
        with torch.serialization.safe_globals(stand_ins if with_logs else []):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        call = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it would call {call[1]} when loaded" if call else "it is not a plain checkpoint"
        raise InputError(f"{path} is refused: {cause}") from None
    except (RuntimeError, EOFError, ValueError, LookupError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint: {error}") from error
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} is not a checkpoint")
    return content
