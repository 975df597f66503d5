"""Where tasks run: here, in local processes, or on the user's executor. A worker's death loses nothing."""

import hashlib
import multiprocessing
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from hepprof.batch.errors import WorkerError
from hepprof.blas import single_threaded
from hepprof.cores import slot_cores
from hepprof.errors import ModelError
from hepprof.model.checks import whole_number
from hepprof.progress import tracking
from hepprof.version import __version__

Work = Callable[[Any, Any], Any]
Finished = Iterator[tuple[int, Any]]

# Starting a worker takes about a second, so by default only longer work leaves this process.
_WORTH_A_POOL = 4.0
_WORTH_A_RUNNING_POOL = 0.3
_BUNDLES_PER_WORKER = 16
_MOST_BUNDLES = 500  # on an executor of unknown size; each carries a copy of what the tasks share
_TRIES_TOGETHER, _TRIES_ALONE = 2, 2
LOST = object()  # in place of the result of a task that kills every worker that runs it

inside_task: ContextVar[bool] = ContextVar("hepprof_inside_task", default=False)
_no_more_processes: ContextVar[bool] = ContextVar("hepprof_no_more_processes", default=False)


@dataclass(frozen=True)
class Workers:
    """Where tasks run. By default in this process, moving to the cores of its slot if the work proves long.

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


def as_finished(work: Work, shared: Any, tasks: Mapping[int, Any], workers: Workers) -> Finished:
    """Each task's number and result, in the order in which they end."""
    left, count = dict(tasks), workers.count or (1 if _no_more_processes.get() else None)
    if workers.executor is None and count in (None, 1):
        done, started = 0, 0.0
        for index, task in tasks.items():
            # The first task is not timed: it may have loaded or compiled kernels.
            ahead = (time.perf_counter() - started) / (done - 1) * len(left) if done > 1 else 0.0
            if count is None and len(left) > 1 and _is_worth_a_pool(ahead):
                break
            yield index, copy_context().run(_run, work, shared, [task], count == 1)[0]
            del left[index]
            done, started = done + 1, started or time.perf_counter()
    if left and workers.executor is None:
        yield from _in_pool(_Parcel((work, shared)), left, count)
    elif left and workers.executor is not None:
        try:
            yield from _on_executor(workers.executor, _Parcel((work, shared)), left)
        except BrokenExecutor as error:
            raise WorkerError(f"the executor broke with {len(left)} of its tasks unfinished: {error}") from error


def _is_worth_a_pool(seconds: float) -> bool:
    if seconds < _WORTH_A_RUNNING_POOL or (seconds < _WORTH_A_POOL and not multiprocessing.active_children()):
        return False
    return _cores() > 1 and not multiprocessing.current_process().daemon


def _cores() -> int:
    import loky  # it also knows a container's share of the processor

    return min(int(loky.cpu_count()), slot_cores())


def _in_pool(parcel: "_Parcel", left: dict[int, Any], count: int | None) -> Finished:
    """One death breaks the whole pool and names no task, so after repeated deaths the suspects run alone."""
    import loky

    count = count or _cores()

    def attempts(tasks: dict[int, Any], tries: int) -> Finished:
        for attempt in range(tries):
            size = 0 if attempt else len(tasks) // (_BUNDLES_PER_WORKER * count)
            try:
                yield from _submitted(loky.get_reusable_executor(count, timeout=60), parcel, tasks, size)
            except BrokenExecutor:
                continue
            return

    while left:
        yield from attempts(left, _TRIES_TOGETHER)
        for index in list(left)[:count]:
            alone = {index: left.pop(index)}
            yield from attempts(alone, _TRIES_ALONE)
            yield from dict.fromkeys(alone, LOST).items()


def _on_executor(executor: Executor, parcel: "_Parcel", left: dict[int, Any]) -> Finished:
    """dask blames a death on every task that the worker held, so those that it gives up run again, each alone."""
    suspects = dict(left)
    for index, result in _submitted(executor, parcel, left, len(left) // _MOST_BUNDLES):
        if result is not LOST:
            del suspects[index]
            yield index, result
    left.update(suspects)
    for index, task in suspects.items():
        yield from _submitted(executor, parcel, {index: task}, 1)
        del left[index]


def _submitted(executor: Executor, parcel: "_Parcel", left: dict[int, Any], size: int) -> Finished:
    """Takes each task out of `left` as it ends."""
    import cloudpickle

    indices, size, futures = list(left), max(size, 1), {}
    try:
        for first in range(0, len(indices), size):
            bundle = indices[first : first + size]
            # As bytes, or dask would search the tasks and rebuild their containers.
            futures[executor.submit(_run_elsewhere, parcel, cloudpickle.dumps([left[i] for i in bundle]))] = bundle
        for future in as_completed(list(futures)):
            bundle = futures.pop(future)
            if future.cancelled():
                raise BrokenExecutor("a task was cancelled; has the cluster gone?")
            is_lost = type(future.exception()).__name__ == "KilledWorker"  # dask has tried it on several workers
            for index, result in zip(bundle, [LOST] * len(bundle) if is_lost else future.result(), strict=True):
                del left[index]
                yield index, result
    finally:
        for future in futures:
            future.cancel()


class _Parcel:
    """An object pickled once for many tasks. A process keeps the last one that it opened."""

    _opened: tuple[bytes, Any] = (b"", None)

    def __init__(self, content: Any) -> None:
        import cloudpickle  # a model may hold a function from a script or notebook

        self._bytes, self._version = cloudpickle.dumps(content), __version__
        self._digest = hashlib.blake2b(self._bytes).digest()

    def open(self) -> Any:
        if self._version != __version__:
            raise WorkerError(f"a worker has hepprof {__version__}, but the job was started with {self._version}")
        digest, content = _Parcel._opened
        if digest != self._digest:
            content = pickle.loads(self._bytes)
            _Parcel._opened = (self._digest, content)
        return content


def _run_elsewhere(parcel: _Parcel, tasks: bytes) -> list[Any]:
    work, shared = parcel.open()
    return Context().run(_run, work, shared, pickle.loads(tasks), True)


@single_threaded
def _run(work: Work, shared: Any, tasks: list[Any], alone: bool) -> list[Any]:
    """Call it in a context of its own. A task may have tasks itself; with `alone` they stay in this process."""
    inside_task.set(True)
    _no_more_processes.set(alone)
    with tracking(None):
        return [work(shared, task) for task in tasks]
