"""Histograms in ROOT files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hepprof.errors import HepprofError, InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.inputs import noted
from hepprof.model.histograms import Histogram, as_histogram


class RootFiles(ExitStack):
    """Opens each file once, and closes them all at the end of a `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[Path, Any] = {}

    def file(self, path: PathLike) -> Any:
        """The file's top directory, as uproot gives it."""
        import uproot

        location = Path(path)  # uproot would split a string at a colon
        if location not in self._open:
            if not location.is_file():
                raise InputError(f"{path}: no such file")
            noted(location)
            with reading(path):
                self._open[location] = self.enter_context(uproot.open(location, handler=uproot.MemmapSource))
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
        found = self.get(path, key)
        if not (hasattr(found, "axes") and hasattr(found, "variances")):
            raise InputError(f"{path}: {key!r} is a {getattr(found, 'classname', 'directory')}, not a histogram")
        return as_histogram(found, f"{path}: histogram {key!r}")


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
