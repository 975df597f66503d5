"""Where a config's histograms come from: numbers in place, or patterns for names in ROOT files."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import PlainValidator, TypeAdapter

from hepprof.config.document import Node
from hepprof.config.schema import Section, mistake, option
from hepprof.errors import InputError, unknown_name
from hepprof.io.root.files import RootFiles
from hepprof.model.histograms import Histogram, as_histogram
from hepprof.model.names import matches, selected

T = TypeVar("T")
Placeholders = Mapping[str, str]
Source = str | list[Any]
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_FILE_AND_NAME = re.compile(r"(.*?\.root):(.+)")
_FINITE = TypeAdapter(list[float], config={"allow_inf_nan": False})


def _source(value: Any) -> Source:
    if isinstance(value, str):
        return value
    is_nested = isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    return [_source(row) for row in value] if is_nested else _FINITE.validate_python(value)


@dataclass(frozen=True)
class PerChannel(Generic[T]):
    """One value for all channels, or values by channel name or pattern."""

    values: dict[str, T]

    def pick(self, channel: str, channels: Mapping[str, object], at: Node) -> tuple[T, Node]:
        """The value for a channel, and its line. A channel's own entry wins, then the first pattern that matches."""
        for pattern in sorted(self.values.keys() - channels.keys() - {"*"}):
            with at[pattern].blamed():
                selected([pattern], channels, "channel")
        for key in [channel] if channel in self.values else self.values:
            if matches(channel, key):
                return self.values[key], at[key]
        at.fail(f"nothing is given for channel {channel!r}; add it here, or leave it out with 'channels'")


def per_channel(hint: Any) -> PlainValidator:
    one, each = (TypeAdapter(kind, config={"allow_inf_nan": False}) for kind in (hint, dict[str, hint]))

    def validate(value: Any) -> PerChannel[Any]:
        if isinstance(value, dict) and list(value.values()) == [None]:
            raise mistake("a value is missing; a pattern that starts with { needs quotes")
        return PerChannel(each.validate_python(value) if isinstance(value, dict) else {"*": one.validate_python(value)})

    return PlainValidator(validate)


OneSource = Annotated[Source, PlainValidator(_source)]
Sources = Annotated[PerChannel[Source], per_channel(OneSource)]
Numbers = Annotated[PerChannel[float], per_channel(float)]
Texts = Annotated[PerChannel[str], per_channel(str)]


class Patterns(Section):
    """How histograms are named. Any of the names may start with a file of its own, as in `other.root:name`."""

    file: str | None = option("The ROOT file, relative to the config.")
    data: str | None = option("The observed histogram; by default that of a sample called `data`.")
    nominal: str = option("A sample's histogram.", "{channel}/{sample}")
    up: str = option("A sample's up variation; by default in the file of its nominal.", "{nominal}_{systematic}Up")
    down: str = option("A sample's down variation.", "{nominal}_{systematic}Down")


def filled(pattern: str, placeholders: Placeholders) -> str:
    """The pattern with each `{name}` replaced. Unlike `str.format`, it reaches no attributes."""

    def replacement(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return match[0][0]
        if name == "mass" and name not in placeholders:
            raise InputError(f"{pattern!r} needs a mass; list them under 'masses', or give one with mass=")
        if name not in placeholders:
            raise InputError(f"in {pattern!r}: {unknown_name('placeholder', name, placeholders)}")
        return placeholders[name]

    return PLACEHOLDER.sub(replacement, pattern)


def located(folder: Path, name: str) -> Path:
    """A path that a config names."""
    return folder / (Path.home() / name[2:] if name.startswith("~/") else name)


@dataclass
class Histograms:
    """Reads each histogram once, however many masses use it."""

    folder: Path
    files: RootFiles = field(default_factory=RootFiles)
    _read: dict[tuple[str, str], Histogram] = field(default_factory=dict)

    def get(self, source: Source, file: str | None, placeholders: Placeholders, at: Node) -> Histogram:
        with at.blamed():
            if not isinstance(source, str):
                return as_histogram(source, "this list")
            file, name = address(source, file, placeholders)
            if file is None:
                raise InputError(
                    f"no file is given for the histogram {name!r}; set 'file' under 'histograms', "
                    "or give the contents here as a list such as [5, 3]"
                )
            if (file, name) not in self._read:
                self._read[file, name] = self.files.histogram(_existing(located(self.folder, file)), name)
            return self._read[file, name]

    def add(self, histograms: Mapping[tuple[str, str], Histogram]) -> None:
        """Histograms by file and name that need no reading."""
        self._read.update(histograms)

    def close(self) -> None:
        self.files.close()
        self.files = RootFiles()


def _existing(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113, since Path.is_file raises for a name that is too long
        names = glob.glob("*.root", root_dir=path.parent)  # noqa: PTH207, for the same reason
        nearest = f" ({unknown_name('file', path.name, sorted(names))})" if names else ""
        raise InputError(f"{path}: no such file{nearest}")
    return path


def address(pattern: str, file: str | None, placeholders: Placeholders) -> tuple[str | None, str]:
    """The file and the name in it. `file`, itself a pattern, serves unless the name starts with one."""
    if match := _FILE_AND_NAME.fullmatch(pattern):
        file, pattern = match[1], match[2]
    return file and filled(file, placeholders), filled(pattern, placeholders)


def file_pattern(source: Source, default: str | None) -> str | None:
    """The pattern of the file that a source is read from."""
    match = _FILE_AND_NAME.fullmatch(source) if isinstance(source, str) else None
    return match[1] if match else default
