"""Blocks of events on several threads."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from hepprof.cores import slot_cores

T = TypeVar("T")
_BLOCKS_PER_THREAD = 2  # with fewer, waking a thread costs more than it saves


def thread_count() -> int:
    """`HEPPROF_THREADS`, else the cores that this process may use; 1 in a worker."""
    if (setting := os.environ.get("HEPPROF_THREADS", "").strip()).isdecimal() and int(setting) > 0:
        return int(setting)
    return slot_cores() if multiprocessing.current_process().name == "MainProcess" else 1


def in_order(function: Callable[[int], T], items: Sequence[int]) -> list[T]:
    """`[function(item) for item in items]`, shared among the threads."""
    if len(items) < 2 * _BLOCKS_PER_THREAD:
        return [function(item) for item in items]
    results: dict[int, T] = {}
    remaining = iter(items)

    def work() -> None:
        for item in remaining:
            results[item] = function(item)

    helpers = min(thread_count(), len(items) // _BLOCKS_PER_THREAD) - 1
    futures = [_pool(os.getpid()).submit(work) for _ in range(helpers)]
    work()
    for future in futures:
        future.result()
    return [results[item] for item in items]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="hepprof")
