"""The one place where a PyTorch checkpoint is read."""

import pickle
import re
from pathlib import Path

import torch

from mmsgg.errors import InputError


def load_pickle(path: Path) -> dict:
    """Reads a checkpoint with `weights_only=True`, and never falls back to an unsafe load."""
    try:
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
