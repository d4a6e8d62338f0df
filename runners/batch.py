"""Runs a function over many recordings: here, on every core, or on a Dask cluster. Results keep their order."""

import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.inputs import AudioInput, Carried
from whovox.runners.process import ONE_THREAD, one_thread
from whovox.runners.progress import bar

R = TypeVar("R")

WORTH_A_POOL_S = 4.0  # of work left; a worker takes over a second to start
LARGEST_CHUNK = 16  # tasks sent together
CHUNKS_AHEAD = 3  # for each worker, which bounds memory
CLUSTER_WAIT_S = 10


class Task(NamedTuple):
    """Work is called with these two. On a cluster, each path is replaced by the file's bytes."""

    files: Sequence[str]
    detail: Any = None


Work = Callable[[Sequence[AudioInput], Any], R]
Pool = tuple[Callable[[Sequence[Task]], Any], int]  # what turns a chunk into a future, and how many run at once


class Workers(NamedTuple):
    """Where a batch runs: on at most `jobs` cores of this machine, or on the cluster at `scheduler`."""

    jobs: int | None = None
    scheduler: str | None = None

    def map(self, work: Work[R], tasks: Sequence[Task], description: str) -> Iterator[R]:
        """`work` must be picklable, and is pickled only if other processes turn out to be worth starting."""
        if len(tasks) == 1:  # no bar over the one that a long recording shows
            yield from self._results(work, tasks)
            return
        with bar(description, len(tasks)) as progress:
            for result in self._results(work, tasks):
                yield result
                progress.update()

    def _results(self, work: Work[R], tasks: Sequence[Task]) -> Iterator[R]:
        if self.scheduler:
            yield from _spread(_cluster(self.scheduler, work), tasks)
            return
        spent = 0.0
        for done, task in enumerate(tasks):
            left = len(tasks) - done
            # The first task is timed only if it is long, as it also loads and compiles what all the rest need.
            each = spent / (done - 1) if done > 1 else spent * (spent > WORTH_A_POOL_S)
            if each * left > WORTH_A_POOL_S and (count := min(left, self.jobs or _cores())) > 1:
                yield from _spread(_processes(count, work), tasks[done:])
                return
            began = time.perf_counter()
            result = work(*task)
            spent = time.perf_counter() - began + (spent if done > 1 else 0)
            yield result


ALL_CORES = Workers()


def _cores() -> int:
    from loky import cpu_count

    return int(cpu_count())  # within the CPU affinity and a container's quota


def _spread(opening: AbstractContextManager[Pool], tasks: Sequence[Task]) -> Iterator[Any]:
    with opening as (submit, count):
        size = max(1, min(LARGEST_CHUNK, len(tasks) // (16 * count)))
        running: deque[Any] = deque()
        for at in range(0, len(tasks), size):
            running.append(submit(tasks[at : at + size]))
            if len(running) >= CHUNKS_AHEAD * count:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


class _Job:
    """Pickled work. Each thread that takes part makes its own copy, once."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._copies: dict[int, Work[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, (self._pickled,)

    def run(self, chunk: Sequence[Task]) -> list[Any]:
        if (thread := threading.get_ident()) not in self._copies:
            self._copies[thread] = pickle.loads(self._pickled)
        with one_thread():
            return [self._copies[thread](*task) for task in chunk]


_job: _Job  # in a process of the pool


@contextmanager
def _processes(count: int, work: Work[Any]) -> Iterator[Pool]:
    from multiprocessing import Pipe

    from loky import BrokenProcessPool, ProcessPoolExecutor

    with tempfile.TemporaryDirectory(prefix="whovox-") as folder:
        # In a file, since an argument this large would make the workers start one after another.
        (job := Path(folder, "job")).write_bytes(pickle.dumps(work))
        lifeline, held = Pipe(duplex=False)
        env = dict.fromkeys([*ONE_THREAD, "TQDM_DISABLE"], "1") | {"TMPDIR": folder}
        pool = ProcessPoolExecutor(count, initializer=_start, initargs=(job, lifeline), env=env)
        try:
            with _deaf_to_ctrl_c():
                pool.submit(_run, [])  # starts the workers
            yield lambda chunk: pool.submit(_run, chunk), count
        except BrokenProcessPool as error:
            raise WhovoxError("a worker process died, perhaps for want of memory: try fewer with --jobs") from error
        finally:
            pool.shutdown(kill_workers=True)
            held.close()


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A process started meanwhile stays so, and leaves it to its parent to stop it."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _start(job: Path, lifeline: Any) -> None:
    def end_with_parent() -> None:
        try:
            lifeline.recv_bytes()  # nothing is ever sent, so this ends when the parent does, however that is
        finally:
            shutil.rmtree(job.parent, ignore_errors=True)
            os._exit(1)

    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows does not hand this down
    threading.Thread(target=end_with_parent, daemon=True).start()
    _job = _Job(job.read_bytes())


def _run(chunk: Sequence[Task]) -> list[Any]:
    return _job.run(chunk)


@contextmanager
def _cluster(address: str, work: Work[Any]) -> Iterator[Pool]:
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError, FutureCancelledError
        from distributed.comm.addressing import resolve_address
    except ImportError as error:
        raise UsageError('--scheduler needs Dask: run `pip install ".[dask]"` in the whovox folder') from error

    def submit(chunk: Sequence[Task]) -> Any:
        carried = [([*map(Carried.of, task.files)], task.detail) for task in chunk]
        return client.submit(_run_pickled, job, pickle.dumps(carried), pure=False)

    pickled = pickle.dumps(work)
    try:
        resolve_address(address)  # the client would spend all its time retrying a misspelt one
        client = Client(address, timeout=CLUSTER_WAIT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WhovoxError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_WAIT_S)
        except TimeoutError as error:
            raise WhovoxError(f"the Dask scheduler at {address} has no workers") from error
        # As a task, unlike scattered data, the job can be made again if the workers that hold it die.
        job = client.submit(_Job, pickled, pure=False)
        try:
            yield submit, sum(client.nthreads().values())
        except (KilledWorker, FutureCancelledError, ClosedClientError) as error:
            raise WhovoxError(f"the cluster at {address} could not finish: {error}") from error


def _run_pickled(job: _Job, chunk: bytes) -> list[Any]:
    """Dask would search a plain list for its own keys and futures."""
    return job.run(pickle.loads(chunk))
