"""What the configs of one command share, also through imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_current: ContextVar["Inputs"] = ContextVar("hepprof_inputs")


@dataclass(frozen=True, eq=False)
class Inputs:
    """The `files` that were read, what was `made` from them at some cost, and the blinding sections in force."""

    files: dict[Path, None] = field(default_factory=dict)
    made: dict[object, Any] = field(default_factory=dict)
    hidden: list[Any] = field(default_factory=list)

    @contextmanager
    def shared(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def current_inputs() -> Inputs:
    """Those of the enclosing command or config, or new ones."""
    return _current.get(Inputs())


def noted(path: Path) -> Path:
    """Records a file as an input."""
    current_inputs().files[path] = None
    return path
