"""How every whovox process starts."""

import io
import logging
import os
import sys

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def start_process() -> None:
    """Call it before NumPy is imported. whovox uses cores through processes, and thread pools would fight them."""
    for variable in ONE_THREAD:
        os.environ.setdefault(variable, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("whovox")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG if os.environ.get("WHOVOX_DEBUG") else logging.INFO)
    log.propagate = False
