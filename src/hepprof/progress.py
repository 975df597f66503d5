"""Long work reports its steps here; whoever wants a progress bar installs a tracker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Tracker = Callable[[Iterable[Any], str, int], Iterable[Any]]

_tracker: ContextVar[Tracker | None] = ContextVar("hepprof_tracker", default=None)


def track(steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    """The same steps, seen by the current tracker as they are taken."""
    tracker = _tracker.get()
    return steps if tracker is None else tracker(steps, description, total)


@contextmanager
def tracking(tracker: Tracker | None) -> Iterator[None]:
    """Send the progress of all work inside the block to `tracker(steps, description, total)`."""
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)
