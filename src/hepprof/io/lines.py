"""Places in text files, and the numbers written there."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from hepprof.errors import HepprofError, InputError
from hepprof.files import PathLike

NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class LineError(InputError):
    """A fault that already names its line."""


@dataclass(frozen=True)
class Line:
    """Where something was read, so that a fault found later can still be traced to it."""

    path: PathLike
    position: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.position}"

    def fail(self, cause: str) -> NoReturn:
        raise LineError(f"{self}: {cause}") from None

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
