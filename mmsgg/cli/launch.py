"""Runs `train` or `test` on several processes through torchrun, for tools/dist_*.sh.

    python -m mmsgg.cli.launch PROCESSES COMMAND ARGUMENT...

When one rank fails, the others fail too, on their lost connection, and torchrun adds a traceback
of its own. So the ranks keep quiet, the first to fail leaves its message in a file, and the job
ends with that message alone.
"""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from mmsgg.cli import PLAIN_ERRORS, parse
from mmsgg.cli.process import end_rank

FAILURE_FILE = "MMSGG_FAILURE_FILE"  # Set for the ranks alone.
LOOPBACK = "127.0.0.1"


def launch(processes: str, argv: list[str]) -> int:
    """Starts this machine's ranks, waits for them, and returns the exit status."""
    if not processes.isdecimal() or not int(processes):
        return _fail(f"the number of processes must be 1 or more, not {processes!r}")
    parse(argv)  # So that a mistyped option is reported once, and not by every rank.
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.disable(logging.ERROR)
    os.environ.setdefault("MKL_NUM_THREADS", os.environ.setdefault("OMP_NUM_THREADS", "1"))
    with tempfile.TemporaryDirectory(prefix="mmsgg-") as scratch:
        failure = Path(scratch, "failure")
        os.environ[FAILURE_FILE] = str(failure)
        options = [f"--nproc-per-node={processes}", f"--log-dir={scratch}", *_meeting_place()]
        rank = ["-m", "mmsgg.cli.launch", str(os.getpid()), *argv, "--launcher=pytorch"]
        try:
            torchrun.run(torchrun.parse_args([*options, *rank]))
        except ChildFailedError as error:
            for each in error.failures.values():
                _end_group(each.pid)
            statuses = {rank: each.exitcode for rank, each in error.failures.items()}
            return _fail(_cause(statuses, failure))
        except DistError as error:
            return _fail(f"the machines cannot meet at MASTER_ADDR and PORT: {error}")
        except SignalException as error:
            print("mmsgg: interrupted", file=sys.stderr)
            return 128 + error.sigval
    return 0


def _meeting_place() -> list[str]:
    """torchrun's options for mmdet's variables NNODES, NODE_RANK, MASTER_ADDR and PORT."""
    env = os.environ
    options = {
        "nnodes": env.get("NNODES", "1"),
        "node-rank": env.get("NODE_RANK", "0"),
        "master-addr": env.get("MASTER_ADDR", LOOPBACK),
    }
    if options["master-addr"] == LOOPBACK and sys.platform == "linux":
        # gloo would otherwise listen on whatever address the host's name resolves to.
        env.setdefault("GLOO_SOCKET_IFNAME", "lo")
        options["local-addr"] = LOOPBACK
    # On one machine any port will do, and a free one lets two jobs run side by side.
    port = env.get("PORT") or (_free_port() if options["nnodes"] == "1" else 29500)
    return [f"--{name}={value}" for name, value in {**options, "master-port": port}.items()]


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def _cause(statuses: dict[int, int], failure: Path) -> str:
    for rank, status in statuses.items():
        # torchrun ends the survivors with SIGTERM. Any other signal left no time for a message.
        if status < 0 and status != -signal.SIGTERM and not _has_own_cause(failure):
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            return f"rank {rank} was ended by {signal.Signals(-status).name}{hint}"
    return failure.read_text() if failure.exists() else f"ranks ended with the statuses {statuses}"


def _has_own_cause(failure: Path) -> bool:
    return failure.exists() and "Traceback" not in failure.read_text()


def _fail(message: str) -> int:
    print(f"mmsgg: error: {message}", file=sys.stderr)
    return 1


def run_rank(launcher: int, argv: list[str], failure: Path) -> int:
    """Runs the command as one rank of the process `launcher`."""
    threading.Thread(target=_end_with, args=(launcher,), daemon=True).start()
    try:
        args = parse(argv)
        args.run(args)
        end_rank()
    except PLAIN_ERRORS as error:
        message = str(error)
    except Exception:
        message = traceback.format_exc().rstrip()
    except KeyboardInterrupt:
        message = "interrupted"
    with suppress(FileExistsError), failure.open("x") as first:
        first.write(f"rank {os.environ['RANK']}: {message}")
    os._exit(1)  # A normal exit could wait for a collective that the others never join.


def _end_with(launcher: int) -> None:
    """torchrun gives each rank its own session, so after kill -9 it would train on unseen."""
    while os.getppid() == launcher:
        time.sleep(0.2)
    _end_group(os.getpid())
    os._exit(1)


def _end_group(rank_pid: int) -> None:
    """Ends a rank's loader workers, which may otherwise wait for ever on their full queue."""
    with suppress(ProcessLookupError):
        os.killpg(rank_pid, signal.SIGKILL)


if __name__ == "__main__":
    if path := os.environ.pop(FAILURE_FILE, None):
        sys.exit(run_rank(int(sys.argv[1]), sys.argv[2:], Path(path)))
    sys.exit(launch(sys.argv[1], sys.argv[2:]))
