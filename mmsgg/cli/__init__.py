"""The `mmsgg` command.

Each command is a module with `add_arguments(parser)` and `run(args)`, which returns the exit
status or None. Modules import their heavy dependencies inside `run`, so `--help` is quick.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from mmsgg import __version__
from mmsgg.cli.process import end_rank, tune_process
from mmsgg.errors import InputError, NonFiniteError

# These end a command with their message alone.
PLAIN_ERRORS = (InputError, NonFiniteError, OSError)
COMMANDS = {
    "demo": "train a tiny model on generated scenes, score it and draw some graphs",
    "train": "train a config",
    "test": "score a trained model",
    "predict": "turn images into scene graphs",
    "search": "find the images in a folder that show a triplet",
    "serve": "an HTTP API, and a page to try, correct and teach a model",
    "evaluate": "score any model's predictions",
    "data": "check, count, draw or convert a data set",
    "convert": "turn a checkpoint that its authors released into a model file",
    "export": "write a model as ONNX, checked against PyTorch",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """A command line's arguments, with the command's function as `run`."""
    parser = argparse.ArgumentParser(prog="mmsgg", description="Scene graph generation.")
    parser.add_argument("--version", action="version", version=f"mmsgg {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = import_module(f"mmsgg.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    tune_process()
    args = parse(sys.argv[1:] if argv is None else argv)
    status = exit_status(args.run, args)
    if not status and getattr(args, "launcher", "none") != "none":
        end_rank()
    return status


def exit_status(run: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int:
    """Runs a command or a tool, and turns a user's mistake into one message."""
    try:
        return run(args) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except PLAIN_ERRORS as error:
        print(f"mmsgg: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mmsgg: interrupted", file=sys.stderr)
        return 130
