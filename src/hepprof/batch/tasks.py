"""Running one function over many tasks: here, in local processes, or on the user's executor."""

import hashlib
import multiprocessing
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from typing import Any, TypeVar

from hepprof.errors import ModelError
from hepprof.minimize.threads import single_threaded
from hepprof.model.checks import whole_number
from hepprof.progress import track, tracking

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

# Starting a worker takes about a second, so by default only longer work leaves this process.
_WORTH_A_POOL = 4.0
_WORTH_A_RUNNING_POOL = 0.3
_BUNDLES_PER_WORKER = 16
_IN_WORKER = "HEPPROF_IN_WORKER"


@dataclass(frozen=True)
class Workers:
    """Where tasks run. By default in this process, moving to all local cores if the work proves long.

    `count` fixes the number of local processes. `executor` is any `concurrent.futures.Executor`.
    """

    count: int | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            whole_number(self.count, "workers", least=1)
        if self.executor is not None and self.count is not None:
            raise ModelError("give workers= or executor=, not both")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise ModelError(f"executor must be a concurrent.futures.Executor, not {type(self.executor).__name__}")


def run_tasks(
    work: Callable[[S, T], R], shared: S, tasks: Sequence[T], workers: Workers, description: str = "working"
) -> list[R]:
    """`[work(shared, task) for task in tasks]`.

    `work` is a module-level function of its arguments alone. A worker unpickles `shared` only once.
    """
    finished = dict(track(_as_finished(work, shared, tasks, workers), description, len(tasks)))
    return [finished[index] for index in range(len(tasks))]


def _as_finished(work: Callable[[S, T], R], shared: S, tasks: Sequence[T], workers: Workers) -> Iterator[tuple[int, R]]:
    import loky

    count = workers.count or (1 if _IN_WORKER in os.environ else loky.cpu_count())
    done, started = 0, 0.0
    while done < len(tasks) and workers.executor is None and (workers.count is None or count == 1):
        # The first task is not timed: it may have loaded or compiled kernels.
        ahead = (time.perf_counter() - started) / (done - 1) * (len(tasks) - done) if done > 1 else 0.0
        if count > 1 and ahead > (_WORTH_A_RUNNING_POOL if multiprocessing.active_children() else _WORTH_A_POOL):
            break
        yield done, _run(work, shared, [tasks[done]])[0]
        done += 1
        started = started or time.perf_counter()
    if done == len(tasks):
        return
    executor = workers.executor or loky.get_reusable_executor(count, timeout=60, env={_IN_WORKER: "1"})
    size = 1 if workers.executor else max(1, (len(tasks) - done) // (_BUNDLES_PER_WORKER * count))
    parcel = _Parcel(shared)
    futures = {
        executor.submit(_run_elsewhere, work, parcel, tasks[first : first + size]): first
        for first in range(done, len(tasks), size)
    }
    try:
        for future in as_completed(futures):
            yield from enumerate(future.result(), start=futures[future])
    finally:
        for future in futures:
            future.cancel()


class _Parcel:
    """An object pickled once for many tasks. A process keeps the last one that it opened."""

    _opened: tuple[bytes, Any] = (b"", None)

    def __init__(self, content: Any) -> None:
        import cloudpickle  # a model may hold a function from a script or notebook

        self._bytes = cloudpickle.dumps(content)
        self._digest = hashlib.blake2b(self._bytes).digest()

    def open(self) -> Any:
        digest, content = _Parcel._opened
        if digest != self._digest:
            content = pickle.loads(self._bytes)
            _Parcel._opened = (self._digest, content)
        return content


def _run_elsewhere(work: Callable[[Any, T], R], parcel: _Parcel, tasks: Sequence[T]) -> list[R]:
    return _run(work, parcel.open(), tasks)


@single_threaded
def _run(work: Callable[[S, T], R], shared: S, tasks: Sequence[T]) -> list[R]:
    with tracking(None):
        return [work(shared, task) for task in tasks]
