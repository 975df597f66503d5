"""Results on the terminal and in files. Only results go to stdout."""

import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hepprof
from hepprof.errors import InputError, InputWarning
from hepprof.files import PathLike
from hepprof.own_files import OwnFiles
from hepprof.progress import tracking
from hepprof.tables import printable

if TYPE_CHECKING:
    from hepprof.inference.result import Result

_PLOT_NAME = re.compile(r"[\w-]+\.(pdf|png)", re.ASCII)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def readers_warnings_as_notes() -> Iterator[None]:
    """What a reader says of a file is shown as a plain line, without Python's file and line."""
    as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, InputWarning):
            note(f"hepprof: note: {message}")
        else:
            as_usual(message, category, *where)

    with warnings.catch_warnings(action="default", category=InputWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_json(results: "Result | Mapping[str, Result]") -> None:
    from hepprof.io.saved import as_json

    print(as_json(results))


def refuse_overwriting(target: Path, inputs: Iterable[PathLike]) -> None:
    if target.resolve() in (Path(file).resolve() for file in inputs):
        raise InputError(f"{target} is an input, and would be overwritten; write somewhere else")


def write_files(
    result: "Result", folder: Path, stem: str, plots: Mapping[str, Any] | None, inputs: Collection[Path]
) -> None:
    """The result as JSON and in any format of its own and, unless their options are None, its `plots`."""
    writers = {"json": partial(hepprof.save, result)}
    writers |= {suffix: write for suffix in ("csv", "root") if (write := getattr(result, f"write_{suffix}", None))}
    saved, drawn = {folder / f"{stem}.{suffix}": write for suffix, write in writers.items()}, []
    for path in saved:
        refuse_overwriting(path, inputs)
    for path, write in saved.items():
        write(path)
    if plots is not None:
        from hepprof.batch.tasks import STATE
        from hepprof.plotting.dispatch import write_plots

        own = OwnFiles(folder, folder / STATE / "plots" / f"{stem}.json", _PLOT_NAME)
        drawn = write_plots(result, folder, stem, **plots)
        own.keep_only([path.name for path in drawn])  # those of a renamed channel would otherwise stay
    note(f"wrote {', '.join(map(str, saved))}" + (f" and {len(drawn)} plot files" if drawn else ""))


class ProgressBars:
    """A bar on stderr for each piece of work under way, gone when it ends."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self._progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def __call__(self, steps: Iterable[Any], description: str, total: int) -> Iterator[Any]:
        bar = self._progress.add_task(printable(description), total=total)
        self._progress.start()
        try:
            for step in steps:
                yield step
                self._progress.advance(bar)
        finally:
            self._progress.remove_task(bar)
            if not self._progress.tasks:
                self.close()

    def close(self) -> None:
        self._progress.stop()


@contextmanager
def progress_on_terminal() -> Iterator[None]:
    """Shows progress if stderr is a terminal, so that logs stay clean."""
    if not sys.stderr.isatty():
        yield
        return
    with closing(ProgressBars()) as bars, tracking(bars):
        yield
