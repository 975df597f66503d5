"""Figures as the contents of files."""

import io
from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from hepprof.garbage import collection_paused
from hepprof.plotting.canvas import Canvas
from hepprof.plotting.style import house_style

# Without dates, so that the same result gives the same file.
FORMATS: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "png": {}, "svg": {"Date": None}}


def rendered(figure: Figure, suffix: str, dpi: float | None = None) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=suffix, metadata=FORMATS[suffix], dpi=dpi)
    return stream.getvalue()


@collection_paused()
def as_files(
    draw: Callable[[], Canvas], formats: Sequence[tuple[str, float | None]]
) -> tuple[list[bytes], tuple[float, float]]:
    """A figure that nobody will edit, in each (format, resolution); and its size in inches."""
    with house_style():
        figure = draw().finish(frozen=True)
    return [rendered(figure, *wanted) for wanted in formats], (figure.get_figwidth(), figure.get_figheight())
