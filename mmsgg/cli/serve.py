"""`mmsgg serve`."""

import argparse
import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmsgg.cli.predict import add_model_arguments, load_inferencer
from mmsgg.errors import InputError
from mmsgg.extras import import_extra
from mmsgg.graph.files import locked

MIN_TOKEN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "default: the built-in model")
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="a folder of images to label, teach on and search")
    add("--config", metavar="C", help="the recipe that Teach trains; default: by the model")
    add("--host", default="127.0.0.1", metavar="H", help="any but loopback needs a token")
    add("--port", type=int, default=8000, metavar="P", help="default: 8000; 0 takes a free one")
    add(
        "--token",
        default=os.environ.get("MMSGG_TOKEN"),
        metavar="T",
        help="the secret that every request must carry; default: $MMSGG_TOKEN",
    )
    add("--queue", type=int, default=32, metavar="N", help="requests that may wait; default: 32")


def run(args: argparse.Namespace) -> None:
    uvicorn, *_ = (
        import_extra(name, "serve") for name in ("uvicorn", "fastapi", "python_multipart")
    )
    _check(args)
    with ExitStack() as stack:
        listener = stack.enter_context(_bound(args.host, args.port))
        app = _app(args, stack)
        # A request's log line would hold the token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)
        listener.listen()
        host = f"[{args.host}]" if ":" in args.host else args.host
        query = "?token=TOKEN" if args.token else ""
        print(f"Serving at http://{host}:{listener.getsockname()[1]}/{query}", flush=True)
        uvicorn.Server(config).run([listener])


def _check(args: argparse.Namespace) -> None:
    from mmsgg.server.guard import is_loopback

    if not (args.token or is_loopback(args.host)):
        raise InputError(
            f"--host {args.host} lets other machines in, so it needs a token: set MMSGG_TOKEN"
        )
    if args.token and not re.fullmatch(rf"[\w.~-]{{{MIN_TOKEN},}}", args.token, re.ASCII):
        raise InputError(f"the token must be at least {MIN_TOKEN} letters, digits or any of -._~")
    if args.queue < 1:
        raise InputError(f"--queue must be at least 1, not {args.queue}")
    if args.data and not args.data.expanduser().is_dir():
        raise InputError(f"{args.data}: there is no such folder")


def _bound(host: str, port: int) -> socket.socket:
    """Takes the port before the model loads, but lets nobody connect yet."""
    # asyncio sends small answers without delay only if the socket names its protocol.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if os.name == "posix":  # Or a restart would have to wait for the old connections to expire.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from error
    return listener


def _app(args: argparse.Namespace, stack: ExitStack) -> Any:
    from mmsgg.server.app import create_app
    from mmsgg.server.labels import Labels
    from mmsgg.server.teaching import Teacher
    from mmsgg.server.worker import Model

    def load(model: str) -> Any:
        return load_inferencer(argparse.Namespace(**vars(args) | {"model": model}), progress=False)

    labels = teacher = None
    if args.data:
        stack.enter_context(locked(args.data.expanduser()))
        labels = Labels(args.data.expanduser())
    name = args.model or "built-in"
    model = Model(name if name == "built-in" else str(Path(name).resolve()), load(name))
    if labels:
        passed = [("config", args.config), ("device", args.device)]
        passed += [("import", module) for module in args.imports]
        teacher = Teacher(labels, model, load, [f"--{k}={value}" for k, value in passed if value])
        stack.callback(teacher.stop)
    return create_app(model, teacher, args.token, args.queue)
