"""Running one function over many tasks, and jobs that save those tasks as they end."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from hepprof.batch.errors import WorkerError
from hepprof.batch.keys import key_of, outline_of
from hepprof.batch.store import Round, Shard, Store
from hepprof.batch.workers import LOST, as_finished, inside_task
from hepprof.batch.workers import Workers as Workers
from hepprof.errors import ModelError
from hepprof.files import PathLike
from hepprof.progress import track

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

STATE = "tasks"  # the folder for finished tasks, inside that for results
DEATH = "every worker that ran it died; was it out of memory?"
_ANYWHERE = Workers()


@dataclass(frozen=True)
class _Job:
    name: str = ""
    key: Callable[[], str] = str
    store: Store | None = None
    workers: Workers = _ANYWHERE
    rounds: Iterator[int] = field(default_factory=lambda: itertools.count(1))


_job: ContextVar[_Job | None] = ContextVar("hepprof_job", default=None)


class Batch:
    """Runs hepprof's functions so that each task is saved as it ends, and is never run again.

    A shard or a merge raises `Unfinished` where other shards have work left.

    Args:
        folder: Where finished tasks are kept; None keeps none.
        shard: Such as "3/20", to run only that share of the tasks.
        merge: True to run nothing, and take all results from `folder`; or a list of further folders to take them from.
        workers: The number of local processes, for functions that are given neither this nor an executor.
        executor: Where tasks run, likewise.
    """

    def __init__(
        self,
        folder: PathLike | None,
        *,
        shard: str | None = None,
        merge: bool | Sequence[PathLike] = False,
        workers: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        if shard is not None and merge is not False:
            raise ModelError("a run is a shard or a merge, not both")
        if folder is None and (shard is not None or merge is not False):
            raise ModelError("shards and merges need a folder for the finished tasks")
        listed = () if isinstance(merge, bool) else [merge] if isinstance(merge, str | Path) else merge
        sources = None if merge is False else tuple(map(Path, listed))
        part = None if shard is None else Shard.of(shard)
        self._store = None if folder is None else Store(Path(folder), part, sources)
        self._workers = Workers(workers, executor)

    def run(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call one of hepprof's functions, as in `batch.run(hp.limit, model, toys=10_000)`, and return its result.

        Args:
            function: The function.
            *args: Its arguments.
            **kwargs: Its options.
        """
        if not getattr(function, "__module__", "").startswith("hepprof."):
            raise ModelError("a batch runs hepprof's own functions, such as hp.limit; another's inputs cannot be known")
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        inputs = {name: value for name, value in given.items() if name not in ("workers", "executor")}
        with self.job(function.__name__, lambda: (function, inputs)):
            return function(*args, **kwargs)

    @contextmanager
    def job(self, name: str, inputs: Callable[[], object]) -> Iterator[None]:
        """Make all tasks inside a `with` block one job.

        Args:
            name: The job's name in messages, and its subfolder.
            inputs: Returns everything that the tasks depend on.
        """
        token = _job.set(_Job(name, cache(lambda: key_of(inputs())), self._store, self._workers))
        try:
            yield
        finally:
            _job.reset(token)


def unsaved() -> AbstractContextManager[None]:
    """No task inside the block is saved or shared out to shards."""
    return Batch(None).job("unsaved", tuple)


@dataclass(frozen=True)
class OwnKeys:
    """For tasks that say what each depends on, so that it is reused whatever else changes.

    They are saved under `place`, in the job's store or else in `folder`. `seen` takes from a result the key of what
    the worker really read, which differs if a file has changed meanwhile; such a result is not saved.
    `is_current(task, result)` is for inputs that only the work itself finds; if it fails, a saved result is not used.
    """

    place: str
    key: Callable[[Any], str]
    folder: PathLike | None = None
    seen: Callable[[Any], str] | None = None
    is_current: Callable[[Any, Any], bool] = lambda _task, _result: True

    @property
    def store(self) -> Store | None:
        return _current_job().store or (None if self.folder is None else Store(Path(self.folder)))


def _current_job() -> _Job:
    return (None if inside_task.get() else _job.get()) or _Job()


def run_tasks(
    work: Callable[[S, T], R],
    shared: S,
    tasks: Sequence[T],
    workers: Workers,
    description: str = "working",
    *,
    keys: OwnKeys | None = None,
    if_lost: Callable[[T], R] | None = None,
) -> list[R]:
    """`[work(shared, task) for task in tasks]`.

    `work` is a module-level function of its arguments alone, and returns numbers, text, arrays, or containers and
    records of those. A worker unpickles `shared` only once. `if_lost` stands in for a task that kills its workers.
    """
    job = _current_job()
    saved = _round(job, tasks, description, keys) if tasks else None
    to_do = {index: tasks[index] for index in (saved.to_do() if saved else range(len(tasks)))}
    results = saved.results if saved else {}
    finished = as_finished(work, shared, to_do, job.workers if workers == _ANYWHERE else workers)
    for index, result in track(finished, description, len(to_do)) if to_do else ():
        if result is not LOST:
            results[index] = result
            if saved and not (keys and keys.seen and keys.seen(result) != saved.key(index)):
                saved.save(index, result)
        elif if_lost is None or (job.store and job.store.shard):  # a shard has no result in which to report it
            raise WorkerError(f"{description}: task {index + 1} of {len(tasks)} failed: {DEATH}")
        else:
            results[index] = if_lost(tasks[index])
    if saved:
        saved.close(len(to_do))
    return [results[index] for index in range(len(tasks))]


def _round(job: _Job, tasks: Sequence[Any], description: str, keys: OwnKeys | None) -> Round | None:
    if keys is not None:
        if (store := keys.store) is None:
            return None
        return Round(
            store,
            keys.place,
            lambda index: keys.key(tasks[index]),
            len(tasks),
            description,
            lambda index, result: keys.is_current(tasks[index], result),
        )
    if job.store is None:
        return None
    number = next(job.rounds)

    def key(index: int) -> str:
        return key_of(job.key(), number, description, index, len(tasks), outline_of(tasks[index]))

    place = f"{re.sub(r'[^A-Za-z0-9_-]', '_', job.name)}/{number}"
    return Round(job.store, place, key, len(tasks), f"{job.name}, round {number} ({description})")
