"""Dependencies that few users need, and that are installed as extras."""

from importlib import import_module
from typing import Any

from mmsgg.errors import InputError

PACKAGES = {
    "masks": "onnxscript transformers",
    "export": "onnxscript",
    "serve": "fastapi uvicorn python-multipart",
    "video": "av trackers",
}


def import_extra(module: str, extra: str) -> Any:
    """Imports a module of an extra, or else says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{extra} needs {error.name}; run: pip install {PACKAGES[extra]}"
        ) from None
