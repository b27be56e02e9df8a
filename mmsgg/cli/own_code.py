"""`--import`: the user's own components. Only the user names code to run, never a model file."""

import argparse
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from mmsgg.errors import InputError


def add_import_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a .py file or an installed module that registers components of your own",
    )


def import_own_code(modules: Iterable[str]) -> None:
    """Imports each file or module."""
    # First, since mmdet's models can be imported only after our workarounds.
    import_module("mmsgg.registry")
    for module in modules:
        try:
            (_import_file if module.endswith(".py") else import_module)(module)
        except Exception as error:  # The user's own code may raise anything.
            raise InputError(f"--import {module}: {type(error).__name__}: {error}") from error


def _import_file(file: str) -> None:
    """By name, from the search path, where its neighbours and loader workers can find it too."""
    path = Path(file).absolute()
    if not path.is_file():
        raise FileNotFoundError("no such file")
    # Last, so that the folder's other files hide no installed module.
    sys.path.append(str(path.parent))
    found = getattr(import_module(path.stem), "__file__", None)
    if not found or not path.samefile(found):
        raise ImportError(f"another module is called {path.stem}; rename the file")
