"""How every whovox process starts, and how whovox keeps to one thread in a process that is not its own."""

import gc
import io
import logging
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def start_process() -> None:
    """Call it before NumPy is imported. whovox uses cores through processes, and thread pools would fight them."""
    for variable in ONE_THREAD:
        os.environ.setdefault(variable, "1")
    gc.set_threshold(20_000)  # imports make many objects and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("whovox")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG if os.environ.get("WHOVOX_DEBUG") else logging.INFO)
    log.propagate = False


def one_thread() -> AbstractContextManager[Any]:
    """BLAS threads gain nothing on matrices this small, crawl on a busy machine, and change the last digits."""
    blas = _threaded_blas()
    return blas.limit(limits=1) if blas else nullcontext()


@cache
def _threaded_blas() -> Any:
    if all(os.environ.get(variable) == "1" for variable in ONE_THREAD):
        return None
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
