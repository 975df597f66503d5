"""The command line: arguments in, library calls, exit status out."""

import atexit
import gc
import threading
from collections.abc import Sequence

__all__ = ["main"]

from hepprof.blas import postpone_threads

_START_UP_SECONDS = 3


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Without `arguments` it is the console's, and the process is ours to tune."""
    if arguments is None:
        _start_quickly()
    from hepprof.cli.app import execute

    execute(arguments)


def _start_quickly() -> None:
    """Imports make many objects and little garbage, and most fits use one BLAS thread."""
    postpone_threads()
    restore = threading.Timer(_START_UP_SECONDS, _collect_as_usual, gc.get_threshold())
    gc.set_threshold(1_000_000)
    restore.daemon = True
    restore.start()
    atexit.register(gc.freeze)


def _collect_as_usual(*thresholds: int) -> None:
    """What is loaded by now stays, so later collections need not look at it."""
    gc.freeze()
    gc.set_threshold(*thresholds)
