"""Places in text files, the numbers written there, and what a reader has to say about them."""

import contextlib
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from hepprof.errors import HepprofError, InputError, InputWarning
from hepprof.files import PathLike

NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
MAX_NOTICES_SHOWN = 20
_MAX_PARTS = 20
_PACKAGE = str(Path(__file__).parents[1])


class LineError(InputError):
    """A fault that already names its line."""


@dataclass
class _Notices:
    strict: bool
    slips: dict[str, None] = field(default_factory=dict)
    harmless: dict[str, None] = field(default_factory=dict)


_notices: ContextVar[_Notices | None] = ContextVar("hepprof_notices", default=None)


@contextmanager
def collected_notices(strict: bool) -> Iterator[None]:
    """Gathers the notices of a block into one `InputWarning`. Without `strict`, slips join them and are no errors."""
    token = _notices.set(notices := _Notices(strict))
    try:
        yield
    finally:
        _notices.reset(token)
    shown = [*notices.slips, *list(notices.harmless)[:MAX_NOTICES_SHOWN]]
    if len(notices.harmless) > MAX_NOTICES_SHOWN:
        shown.append(f"and {len(notices.harmless) - MAX_NOTICES_SHOWN} more notices")
    if shown:
        notice("\n".join(shown))


def notice(text: str) -> None:
    """Tells the user of something that was read, but deserves a look."""
    if (notices := _notices.get()) is not None:
        notices.harmless[text] = None
        return
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, InputWarning, stacklevel=level)


def is_strict() -> bool:
    """Whether slips that lose information are errors."""
    return (notices := _notices.get()) is None or notices.strict


@dataclass(frozen=True)
class Line:
    """Where something was read, so that a fault found later can still be traced to it."""

    path: PathLike
    position: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.position}"

    def fail(self, cause: str) -> NoReturn:
        raise LineError(f"{self}: {cause}") from None

    def note(self, text: str) -> None:
        """A harmless slip, or a reading that may surprise."""
        notice(f"{self}: {text}")

    def slip(self, cause: str, reading: str) -> None:
        """A slip that loses information: an error, unless it is to be read as the file's own tool reads it."""
        if is_strict():
            self.fail(f"{cause} (with strict=False, {reading})")
        self.tolerated(f"{cause}; {reading}")

    def tolerated(self, text: str) -> None:
        """Lists a slip that only `strict=False` lets pass."""
        if (notices := _notices.get()) is not None:
            notices.slips[f"{self}: {text}"] = None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this place to faults found within that have none yet."""
        try:
            yield
        except LineError:
            raise
        except HepprofError as error:
            self.fail(str(error))

    def number(self, word: str, what: str) -> float:
        if not NUMBER.fullmatch(word) or not math.isfinite(value := float(word)):
            self.fail(f"{what} must be a number, not {word[:40]!r}")
        return value


def located(name: str, folder: Path) -> Path:
    """The file that another file names. If it is not where its path from `folder` says, a notice tells where it is.

    Paths from another computer are common, so the path's last parts are tried in `folder`, the longest first.
    """
    stated, parts = folder / name, Path(name).parts
    for path in (
        stated,
        Path(name),
        *(folder.joinpath(*parts[first:]) for first in range(1, len(parts))[-_MAX_PARTS:]),
    ):
        if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            if path is not stated:
                notice(f"{stated} does not exist, so {path} is read")
            return path
    return stated
