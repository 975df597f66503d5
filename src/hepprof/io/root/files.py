"""Histograms and other objects in ROOT files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import FileIO
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import HepprofError, InputError, unknown_name
from hepprof.files import PathLike
from hepprof.io.inputs import noted
from hepprof.io.lines import notice
from hepprof.io.root.cache import load_histograms, save_histograms
from hepprof.io.root.histograms import CELL_TYPES, PackedTH1, cells_and_squares, packed_th1, plain_axis
from hepprof.io.root.keys import Key, KeyIndex
from hepprof.model.histograms import Axis, Histogram, as_histogram, bin_name, float_array

# Unpacking is saved for the next command if it takes some hundredths of a second, and longer than a file's digest.
MIN_CACHED_HISTOGRAMS = 2000
_BYTES_DIGESTED_PER_HISTOGRAM = 5000


@dataclass
class _MappedFile:
    content: mmap
    modified: int
    keys: KeyIndex
    unpacked: int = 0
    has_noted_cycles: bool = False

    @cached_property
    def histograms(self) -> dict[str, PackedTH1]:
        """Only those whose name has one cycle."""
        return load_histograms(self.content)


class RootFiles(ExitStack):
    """Opens each file once, and closes them all at the end of a `with` block.

    Of several cycles of a histogram's name the highest is read, or with `as_root` the first that the file lists, as
    ROOT does. They differ in files that uproot has updated. `streamed` files are neither mapped nor cached, so that
    memory does not grow with their trees.
    """

    def __init__(self, *, streamed: bool = False, as_root: bool = False) -> None:
        super().__init__()
        self._streamed, self._as_root = streamed, as_root
        self._open: dict[Path, Any] = {}
        self._mapped: dict[PathLike, _MappedFile] = {}
        self._axes: dict[bytes, tuple[Axis, ...] | None] = {}

    def file(self, path: PathLike) -> Any:
        """The file's top directory, as uproot gives it."""
        import uproot

        location = Path(path)  # uproot would split a string at a colon
        if location not in self._open:
            _note_existing(location)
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

    def keys(self, path: PathLike) -> KeyIndex:
        """The file's objects as bytes, which needs no uproot."""
        return self._map(path).keys

    def class_name(self, path: PathLike, name: str) -> str | None:
        """The class of the object of that name, or None if there is none."""
        if (packed := self._map(path).histograms.get(name)) is not None:
            return packed.binning[:4].decode()
        with reading(path):
            key = self._key(path, name)
        return None if key is None else key.class_name.decode(errors="replace")

    def histogram(self, path: PathLike, name: str, *, with_errors: bool = True) -> Histogram:
        """The histogram of that name. Its errors are read, and refused if they are no numbers, only `with_errors`."""
        what, (packed,) = f"{path}: histogram {name!r}", self._packed(path, [name], with_errors)
        if packed is None:
            cells, squares, axes = self._from_uproot(path, name, what)
        else:
            if packed.binning not in self._axes:
                axis = plain_axis(packed.binning)
                self._axes[packed.binning] = self._from_uproot(path, name, what)[2] if axis is None else (axis,)
            cells, axes = np.frombuffer(packed.cells, packed.cell_type).astype(float), self._axes[packed.binning]
            squares = np.frombuffer(packed.squares, ">f8") if packed.squares else abs(cells)
        inside = (slice(1, -1),) * cells.ndim
        values, variances = float_array(cells[inside], what), None
        if axes is None or values.shape != tuple(len(axis.edges) - 1 for axis in axes):
            raise InputError(f"{what} is damaged: its contents do not fit its axes")
        if with_errors:
            variances = squares[inside]
            if (bad := np.flatnonzero(~((variances >= 0) & (variances < np.inf)))).size:
                raise InputError(f"{what} has an error that is no finite number in {bin_name(bad[0], values.shape)}")
            variances = float_array(variances, what)
        outside = float(np.nansum(cells) - values.sum())
        return Histogram(values, variances, axes, outside if abs(outside) > 1e-12 * abs(values).sum() else 0.0)

    def contents(self, path: PathLike, names: Sequence[str]) -> Sequence[Floats] | Floats:
        """The flat contents of many histograms: the rows of one array, if they are alike."""
        packed = list(filter(None, self._packed(path, names, False)))
        binnings, cells, _ = zip(*packed, strict=True) if len(packed) == len(names) > 0 else ((), (), ())
        if len({binning[:4] for binning in set(binnings)}) == len(set(map(len, cells))) == 1:
            rows = np.frombuffer(b"".join(cells), packed[0].cell_type).reshape(len(names), -1)[:, 1:-1].astype(float)
            if np.isfinite(rows).all():
                return rows
        return [self.histogram(path, name, with_errors=False).values.ravel() for name in names]

    def __exit__(self, *details: Any) -> None:
        if sum(file.unpacked for file in self._mapped.values()) >= MIN_CACHED_HISTOGRAMS:
            for path, file in self._mapped.items():
                if (
                    file.unpacked * _BYTES_DIGESTED_PER_HISTOGRAM >= len(file.content)
                    and _modified(path) == file.modified
                ):
                    save_histograms(file.content, file.histograms)
        self._mapped.clear()
        super().__exit__(*details)

    def _map(self, path: PathLike) -> _MappedFile:
        if path not in self._mapped:
            _note_existing(Path(path))
            with reading(path), FileIO(path) as file:
                modified = os.fstat(file.fileno()).st_ctime_ns
                content = self.enter_context(mmap(file.fileno(), 0, access=ACCESS_READ))
                self._mapped[path] = _MappedFile(content, modified, KeyIndex(content))
        return self._mapped[path]

    def _key(self, path: PathLike, name: str) -> Key | None:
        file = self._map(path)
        cycles = file.keys.cycles(name)
        newest = max(cycles, key=lambda key: key.cycle, default=None)
        if not self._as_root or newest is None or newest is cycles[0]:
            return newest
        if not file.has_noted_cycles:
            file.has_noted_cycles = True
            first = cycles[0].cycle
            notice(f"{path}: as in ROOT, cycle {first} of {name!r} is read, not the newest; so for any repeated name")
        return cycles[0]

    def _packed(self, path: PathLike, names: Sequence[str], with_errors: bool) -> list[PackedTH1 | None]:
        file = self._map(path)
        found = list(map(file.histograms.get, names))
        with reading(path):
            for index in [i for i, item in enumerate(found) if item is None or (with_errors and item.squares is None)]:
                cycles = file.keys.cycles(name := names[index])
                key = cycles[0] if len(cycles) == 1 else self._key(path, name)
                if key is not None and key.class_name in CELL_TYPES:
                    found[index] = packed = packed_th1(key.class_name, file.keys.unpacked(key), with_errors)
                    if packed is not None and (
                        len(cycles) == 1 or all(other.cycle <= cycles[0].cycle for other in cycles)
                    ):
                        file.histograms[name], file.unpacked = packed, file.unpacked + 1
        return found

    def _from_uproot(self, path: PathLike, name: str, what: str) -> tuple[Floats, Floats, tuple[Axis, ...] | None]:
        with reading(path):
            key = self._key(path, name)
            found = self.get(path, name if key is None else f"{name.removesuffix(f';{key.cycle}')};{key.cycle}")
            if not (hasattr(found, "axes") and hasattr(found, "variances")):
                raise InputError(f"{path}: {name!r} is a {getattr(found, 'classname', 'directory')}, not a histogram")
            axes = as_histogram(_Axes(found.axes, found.kind), what).axes
            return *cells_and_squares(found, what), axes


@dataclass
class _Axes:
    """The axes of a histogram, in the form that `as_histogram` converts."""

    axes: Any
    kind: str

    def values(self) -> Floats:
        return np.zeros(1)

    def variances(self) -> None:
        return None


def _note_existing(path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any text
        raise InputError(f"{path}: no such file")
    noted(path)


def _modified(path: PathLike) -> int:
    try:
        return Path(path).stat().st_ctime_ns
    except OSError:
        return -1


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
