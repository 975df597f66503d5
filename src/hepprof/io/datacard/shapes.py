"""Finding what a card's `shapes` lines point to: histograms in ROOT files or tables, and objects in RooWorkspaces."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.nodes import Formula
from hepprof.io.datacard.card import Card, Column, ShapeRule
from hepprof.io.datacard.tables import ShapeTable
from hepprof.io.lines import located
from hepprof.io.root.files import RootFiles
from hepprof.io.rooworkspace.options import WorkspaceOptions
from hepprof.model.histograms import Histogram
from hepprof.model.parameters import Parameter

if TYPE_CHECKING:
    from hepprof.io.rooworkspace.cards import CardWorkspaces

DATA = "data_obs"
_OWN_KEYWORDS = ("PROCESS", "CHANNEL", "SYSTEMATIC", "MASS")
_OTHER_TABLES = (".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")


class Reference(NamedTuple):
    """An object in a file. In a RooWorkspace, its name is `WORKSPACE:OBJECT`."""

    path: Path
    name: str

    @property
    def is_in_table(self) -> bool:
        return self.path.name.lower().endswith((".csv", ".csv.gz"))

    @property
    def is_in_workspace(self) -> bool:
        return ":" in self.name and not self.is_in_table


@dataclass
class ShapeFiles:
    """The files of all the cards. `adopt` gives the model's parameter for a variable in a RooWorkspace."""

    root: RootFiles
    adopt: Callable[[Parameter], Formula]
    mass: float | None
    keywords: Mapping[str, str]
    options: WorkspaceOptions | None
    uses_workspaces: bool = False
    _tables: dict[Path, ShapeTable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.keywords, Mapping) and all(isinstance(word, str) and word for word in self.keywords)):
            raise InputError("keywords must map words to their values, as in {'WIDTH': '0p1'}")
        self.keywords = {word.removeprefix("$"): str(value) for word, value in self.keywords.items()}
        for word in self.keywords.keys() & _OWN_KEYWORDS:
            raise InputError(f"${word} is filled in by the card or the mass, not by keywords")

    @cached_property
    def workspaces(self) -> "CardWorkspaces":
        from hepprof.io.rooworkspace.cards import CardWorkspaces

        self.uses_workspaces = True
        return CardWorkspaces(self.root, self.adopt, self.mass, self.options)

    def class_name(self, place: Reference) -> str | None:
        """None if there is no such object."""
        if not os.path.isfile(place.path):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            return None
        if place.is_in_table:
            return "TH1" if place.name in self._table(place.path) else None
        return self.workspaces.class_name(*place) if place.is_in_workspace else self.root.class_name(*place)

    def histogram(self, place: Reference, with_errors: bool = False) -> Histogram | None:
        """None for what a RooWorkspace holds in another form."""
        if place.is_in_table:
            return self._table(place.path).histogram(place.name)
        if place.is_in_workspace:
            return self.workspaces.histogram(*place)
        if place.path.suffix.lower() in _OTHER_TABLES:
            raise InputError(f"{place.path}: of pandas' tables only CSV is read; convert it with to_csv(index=False)")
        return self.root.histogram(*place, with_errors=with_errors)

    def contents(self, path: Path, names: Sequence[str]) -> Sequence[Floats] | Floats:
        first = Reference(path, names[0])
        if not (first.is_in_table or first.is_in_workspace):
            return self.root.contents(path, names)
        histograms = [self.histogram(Reference(path, name)) for name in names]
        if None in histograms:
            raise InputError(f"{path}: a shape line morphs histograms, and {names[histograms.index(None)]!r} is none")
        return [histogram.values.ravel() for histogram in histograms if histogram is not None]

    def _table(self, path: Path) -> ShapeTable:
        if path not in self._tables:
            self._tables[path] = ShapeTable(path)
        return self._tables[path]


class CardShapes:
    """The `shapes` lines of one card, whose paths start in `folder` and whose channels get the `prefix`."""

    def __init__(self, files: ShapeFiles, card: Card, folder: Path, prefix: str) -> None:
        self.files, self.card, self._folder, self.prefix = files, card, folder, prefix
        self._paths: dict[str, Path] = {}

    def path(self, file: str) -> Path:
        if file not in self._paths:
            self._paths[file] = located(file, self._folder)
        return self._paths[file]

    def nominal(self, column: Column, with_errors: bool = False) -> tuple[Reference, Histogram | None] | None:
        """Where the column's shape is, and its histogram if it is one. None in a counting channel."""
        if (rule := self._rule(column)) is None:
            return None
        file, name = (self._filled(rule, text, column).replace("$SYSTEMATIC", "") for text in (rule.file, rule.nominal))
        place = Reference(self.path(file), name)
        with rule.line.blamed():
            if (word := re.search(r"\$([A-Za-z]\w*)", f"{file} {name}")) and self.files.class_name(place) is None:
                known = ", ".join(f"${keyword}" for keyword in _OWN_KEYWORDS)
                rule.line.fail(f"{word[0]} has no value; give one in keywords= for any word but {known}")
            holder = self.files.root.class_name(place.path, name.partition(":")[0]) if place.is_in_workspace else None
            if holder not in (None, "RooWorkspace"):
                rule.line.fail(f"{name!r} is not in a RooWorkspace; give a tree or histogram as a TH1, without a colon")
            return place, self.files.histogram(place, with_errors)

    def has_variation(self, column: Column, systematic: str) -> bool:
        if (rule := self._rule(column)) is None or rule.variation is None:
            return False
        file, name = (self._filled(rule, text, column) for text in (rule.file, rule.variation))
        place = Reference(self.path(file.replace("$SYSTEMATIC", systematic)), name.replace("$SYSTEMATIC", systematic))
        return self.files.class_name(place) is not None

    def variations(self, column: Column, systematics: Sequence[str]) -> Sequence[Floats] | Floats:
        """The flat contents for each value of `$SYSTEMATIC`."""
        rule = self._rule(column)
        if rule is None or rule.variation is None or "$SYSTEMATIC" not in rule.file + rule.variation:
            raise InputError(f"{column} has no 'shapes' line with a $SYSTEMATIC pattern for its variations")
        file, pattern = (self._filled(rule, text, column) for text in (rule.file, rule.variation))
        names = [pattern.replace("$SYSTEMATIC", systematic) for systematic in systematics]
        if "$SYSTEMATIC" not in file:
            return self.files.contents(self.path(file), names)
        paths = [self.path(file.replace("$SYSTEMATIC", systematic)) for systematic in systematics]
        return [self.files.contents(path, [name])[0] for path, name in zip(paths, names, strict=True)]

    def _rule(self, column: Column) -> ShapeRule | None:
        if not self.card.shapes:
            return None
        for channel in (column.channel, "*"):
            for process in (column.process, "*"):
                if (rule := self.card.shapes.get(Column(channel, process))) is not None:
                    return None if rule.file == "FAKE" else rule
        self.card.rate_line.fail(
            f"no 'shapes' line covers {column}; for a counting channel write 'shapes * {column.channel} FAKE'"
        )

    def _filled(self, rule: ShapeRule, text: str, column: Column) -> str:
        """The text with all keywords but `$SYSTEMATIC` filled in."""
        if "$MASS" in text:
            if self.files.mass is None:
                rule.line.fail("the line uses $MASS, so a mass must be given")
            text = text.replace("$MASS", repr(self.files.mass).removesuffix(".0"))
        for keyword, value in {"PROCESS": column.process, "CHANNEL": column.channel, **self.files.keywords}.items():
            text = text.replace(f"${keyword}", value)
        return text
