"""Settings that hold for a whole process. Commands make them, and the library never does."""

import atexit
import ctypes
import os
import platform
import sys
import warnings
from typing import NoReturn

# glibc's `mallopt` settings, and their values in bytes.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_FREE, LARGEST_KEPT = 2**30, 2**28


def tune_process() -> None:
    """Makes models on a CPU faster and their memory steady. Call it before the first one runs.

    Variables that the user has set keep their values.
    """
    # oneDNN keeps kernels for every image size. Dozens of sizes scatter them over the heap, where
    # they pin gigabytes.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    # mmdet calls it without `indexing`. The default that it relies on has not changed.
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
    # glibc hands each large tensor back to the system, which clears every page for the next one.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Either setting ends glibc's own tuning, so the second would do harm without the first.
        if mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT):
            mallopt(M_TRIM_THRESHOLD, KEPT_FREE)


def end_rank() -> NoReturn:
    """Ends a rank that has finished, without the interpreter's teardown.

    A thread of gloo that frees its last tensor during that aborts the process, and the job fails.
    """
    from torch import distributed

    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
    atexit._run_exitfuncs()  # Ends loader workers, and closes the logs.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
