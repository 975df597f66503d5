"""Histograms in ROOT files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hepprof.errors import HepprofError, InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.inputs import noted
from hepprof.io.root.histograms import BareTH1
from hepprof.model.templates.histograms import Axis, Histogram, as_histogram


class RootFiles(ExitStack):
    """Opens each file once, and closes them all at the end of a `with` block.

    `streamed` files are neither mapped nor cached, so that memory does not grow with them.
    """

    def __init__(self, *, streamed: bool = False) -> None:
        super().__init__()
        self._streamed = streamed
        self._open: dict[Path, Any] = {}
        self._axes: dict[object, tuple[Axis, ...] | None] = {}

    def file(self, path: PathLike) -> Any:
        """The file's top directory, as uproot gives it."""
        import uproot

        location = Path(path)  # uproot would split a string at a colon
        if location not in self._open:
            if not location.is_file():
                raise InputError(f"{path}: no such file")
            noted(location)
            options: dict[str, Any] = {"handler": uproot.MemmapSource}
            if self._streamed:
                options = {"handler": uproot.MultithreadedFileSource, "use_threads": False, "array_cache": None}
            with reading(path):
                self._open[location] = self.enter_context(uproot.open(location, **options))
        return self._open[location]

    def get(self, path: PathLike, key: str) -> Any:
        """The object of that name; the highest cycle unless the name ends in `;N`."""
        directory = self.file(path)
        with reading(path):
            try:
                return directory[key]
            except KeyError:
                raise InputError(f"{path}: {unknown_name('object', key, directory.keys(cycle=False))}") from None

    def histogram(self, path: PathLike, key: str) -> Histogram:
        """uproot reads the first with each binning. If its bare contents agree, the later ones need only theirs."""
        directory, bare, what = self.file(path), None, f"{path}: histogram {key!r}"
        with reading(path), suppress(KeyError, AttributeError):  # `get` says what is wrong with the name
            bare = BareTH1.of(directory.key(key))
        if bare is not None and bare.binning in self._axes:
            return replace(as_histogram(bare, what), axes=self._axes[bare.binning])
        found = self.get(path, key)
        if not (hasattr(found, "axes") and hasattr(found, "variances")):
            raise InputError(f"{path}: {key!r} is a {getattr(found, 'classname', 'directory')}, not a histogram")
        whole = as_histogram(found, what)
        if bare is not None and bare.agrees_with(whole):
            self._axes[bare.binning] = whole.axes
        return whole


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Blames the file for whatever uproot raises; on a damaged file that can be almost anything."""
    try:
        yield
    except HepprofError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: cannot be read as a ROOT file; is it truncated? ({cause})") from error
