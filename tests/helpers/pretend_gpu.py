"""Runs a function in a process that has a pretend GPU (see pretend_cuda.py).

    def step():  # At the top level of a test module, with plain data as arguments and result.
        model = build(cfg.model).cuda()
        with counting_waits() as waits:
            losses(model, data)
        return waits

    def test_step():
        waits = on_pretend_gpu(step)
        assert waits.reads.total() <= 8, waits

Any command runs on it too, and then prints its waits:

    python -m tests.helpers.pretend_gpu train dsgg_tiny_shapes --smoke
"""

import ctypes
import multiprocessing
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

import pytest

# at::accelerator::isAccelerator. When it says no, autograd asks the driver for no streams.
NO_STREAMS = "_Bool _ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE(char type) { return 0; }"


def on_pretend_gpu(function, *args, **kwargs):
    """The result or the exception of the call. All calls share one process, which starts once."""
    if platform.system() != "Linux" or not shutil.which("cc"):
        pytest.skip("the pretend GPU needs Linux and a C compiler")
    try:
        return _worker().submit(_call, function, args, kwargs).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise


def install():
    """Gives this process the pretend GPU. It must not have imported torch yet."""
    assert "torch" not in sys.modules
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "no_streams.so"))
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=NO_STREAMS, text=True, check=True)
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    from tests.helpers import pretend_cuda

    pretend_cuda.install()


@cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install)


def _call(function, args, kwargs):
    import torch

    torch.manual_seed(0)
    return function(*args, **kwargs)


if __name__ == "__main__":
    install()
    from mmsgg.cli import main
    from tests.helpers.pretend_cuda import counting_waits

    with counting_waits() as waits:
        status = main(sys.argv[1:])
    print(waits, file=sys.stderr)
    sys.exit(status)
