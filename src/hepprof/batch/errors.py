"""Why a job stops without a result."""

from collections.abc import Sequence

from hepprof.errors import HepprofError


class WorkerError(HepprofError):
    """Workers cannot be started or reached, or keep dying."""


class Unfinished(BaseException):
    """Other shards must run before the job can go on. `shards` lists them, if a merge knows.

    Like an interruption it is no `Exception`, or code that reports a failed step and goes on would swallow it.
    """

    def __init__(self, message: str, shards: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.shards = tuple(shards)
