"""How much a model file may ask for. A few bytes of config could otherwise fill any memory."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmsgg.errors import InputError

MAX_CONFIG_BYTES = 4 << 20
MAX_WHOLE_NUMBER = 1_000_000
MAX_INPUT_SIDE = 8192
MAX_SCALE_FACTOR = 4
# Memory grows with the square of these, or faster, and the weights do not.
MAX_BY_KEY = {"num_queries": 2000, "window_size": 32, "indicator.size": 32}
MAX_MODULES = 10_000
# Beyond one for each byte of the file, so that a frozen part may be stored elsewhere.
SPARE_PARAMETERS = 100_000_000


def check_number(value: float, place: str) -> None:
    """Refuses a size that no model uses. `place` is its dotted key in the stored config."""
    keys = [key for key in place.split(".") if not key.isdigit()]
    if "pipeline" in keys or "data_preprocessor" in keys:
        limit = MAX_SCALE_FACTOR if keys[-1] == "scale_factor" else MAX_INPUT_SIDE
    elif isinstance(value, int):
        key = ".".join(keys)
        limit = next((n for end, n in MAX_BY_KEY.items() if key.endswith(end)), MAX_WHOLE_NUMBER)
    else:
        return
    if abs(value) > limit:
        raise InputError(f"{place} is {value:,}, and the limit is {limit:,}")


def check_archive(path: Path) -> None:
    """Refuses a checkpoint that unzips to more than its size, or whose bytes have changed.
    `torch.load` looks at neither."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                raise ValueError("it unzips to more than its own size")
            if damaged := archive.testzip():
                raise ValueError(f"its part {damaged!r} fails its checksum")
    except Exception as error:  # zipfile passes on the errors of each of its decompressors.
        raise InputError(f"{path} is damaged, or is not a checkpoint: {error}") from error


def check_weights(weights: Mapping[str, Any], file_bytes: int) -> None:
    """Refuses weights that would give empty or meaningless graphs with no error."""
    for name, tensor in weights.items():
        # A pickled tensor can repeat one stored number any number of times.
        if tensor.numel() > file_bytes:
            raise InputError(f"its tensor {name} is larger than the file")
        # A sum is not finite if any term is not, and is much faster than testing each.
        if tensor.is_floating_point() and not tensor.float().sum().isfinite():
            raise InputError(f"its tensor {name} is not finite")
