"""Drawing any result, and writing its figures."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import InputError, ModelError, check_choice
from hepprof.files import PathLike, replacing
from hepprof.inference.result import Result
from hepprof.plotting import kinds
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.files import FORMATS, as_files, rendered
from hepprof.plotting.style import Style, house_style
from hepprof.plotting.views import Views, views

_LONGEST_NAME = 100


def plot(
    result: Result | Mapping[str, Result], path: PathLike | None = None, *, view: str | None = None, **style: Any
) -> Figure:
    """Draw a result, or overlay several.

    Args:
        result: What one of hepprof's functions returned; or several scans, contours, intervals, limits or marginals by
            their labels, such as `{"Observed": scan, "Expected": asimov_scan}`.
        path: A .pdf, .png or .svg file to write the figure to.
        view: Which of the result's figures to draw, such as a channel's name or "correlations"; by default the first.
        **style: The look: `experiment`, `status`, `luminosity`, `energy`, `title`, `xlabel`, `ylabel`, `labels`,
            `colors`, `log`, `logx`, `xlim`, `ylim`, `ratio_lim`, `order`, `panel`, `density`, `equal_bins` and
            `theory`, as in the manual's page on plots. `ax` draws into your own matplotlib axes.

    Returns:
        The matplotlib figure.
    """
    if path is not None:
        _format_of(Path(path))
    available = views_of(result, look := Style.of(style))
    if not available:
        raise ModelError(f"this {type(result).__name__} holds nothing to draw")
    if view is not None:
        check_choice("view", view, available)
    draw = available[next(iter(available)) if view is None else view]
    figure = draw().finish().shown if look.ax else drawn(draw)  # the user's axes keep the user's settings
    if path is not None:
        _write(Path(path), rendered(figure, _format_of(Path(path))))
    return figure


def write_plots(
    result: Result | Mapping[str, Result],
    directory: PathLike,
    stem: str,
    *,
    formats: Sequence[str] = ("pdf", "png"),
    workers: int | None = None,
    **style: Any,
) -> list[Path]:
    """Write every figure of a result, as `stem_VIEW.pdf` and `.png`.

    Args:
        result: What one of hepprof's functions returned.
        directory: The folder to write into.
        stem: The start of the files' names.
        formats: Any of "pdf", "png" and "svg".
        workers: The number of processes that draw.
        **style: The look, as in `plot`.

    Returns:
        The paths of the files.
    """
    for suffix in formats:
        check_choice("plot format", suffix, FORMATS)
    if (look := Style.of(style)).ax:
        raise ModelError("write_plots makes its own figures; to draw into your axes, use hp.plot")
    available = list(views_of(result, look))
    names = file_names(f"{stem}_{view}" if view else stem for view in available)
    figures = run_tasks(_in_formats, (result, look, formats), available, Workers(workers), f"drawing {stem}")
    paths = []
    for name, contents in zip(names, figures, strict=True):
        for suffix, content in zip(formats, contents, strict=True):
            paths.append(Path(directory, f"{name}.{suffix}"))
            _write(paths[-1], content)
    return paths


def _in_formats(shared: tuple[object, Style, Sequence[str]], view: str) -> list[bytes]:
    result, style, formats = shared
    return as_files(views_of(result, style)[view], [(suffix, None) for suffix in formats])[0]


def views_of(result: object, style: Style, *, optional: bool = False) -> Views:
    """The figures of a result. One of a kind that has none is an error, unless they are `optional`."""
    for module in pkgutil.iter_modules(kinds.__path__):
        importlib.import_module(f"{kinds.__name__}.{module.name}")
    if optional and views.dispatch(type(result)) is views.registry[object]:
        return {}
    with house_style():
        return views(result, style)


def drawn(draw: Callable[[], Canvas]) -> Canvas:
    with house_style():
        return draw().finish()


def _format_of(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in FORMATS:
        raise InputError(f"{path}: the name of a plot must end in .pdf, .png or .svg")
    return suffix


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def file_names(wanted: Iterable[str]) -> list[str]:
    """Names that stay in their folder, suit LaTeX, and differ even where the file system ignores case."""
    taken: dict[str, str] = {}
    for text in wanted:
        name = base = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:_LONGEST_NAME] or "plot"
        repeat = 1
        while name.lower() in taken:
            repeat += 1
            name = f"{base}-{repeat}"
        taken[name.lower()] = name
    return list(taken.values())
