"""Finding the histograms that a card's `shapes` lines point to."""

from pathlib import Path

from hepprof.errors import InputError
from hepprof.io.datacard.card import Card, Column, ShapeRule, refuse_workspace
from hepprof.io.root.files import RootFiles, reading
from hepprof.model.templates.histograms import Histogram

DATA = "data_obs"


class CardHistograms:
    def __init__(self, card: Card, files: RootFiles, folder: Path, mass: float | None) -> None:
        self.card, self.files, self.folder = card, files, folder
        self.mass = None if mass is None else repr(mass).removesuffix(".0")
        self._listings: dict[tuple[Path, str], dict[str, tuple[str, str]]] = {}

    def nominal(self, column: Column) -> Histogram | None:
        """None in a counting channel."""
        if (rule := self._rule(column)) is None:
            return None
        with rule.line.blamed():
            return self._read(rule, *self._located(rule, rule.nominal, column, ""))

    def has_variation(self, column: Column, systematic: str) -> bool:
        rule = self._rule(column)
        if rule is None or rule.variation is None:
            return False
        path, key = self._located(rule, rule.variation, column, systematic)
        return path.is_file() and self._first_cycle(path, key) is not None

    def variation(self, column: Column, systematic: str) -> Histogram:
        rule = self._rule(column)
        if rule is None or rule.variation is None or "$SYSTEMATIC" not in rule.file + rule.variation:
            raise InputError(f"{column} has no 'shapes' line with a $SYSTEMATIC pattern for its variations")
        return self._read(rule, *self._located(rule, rule.variation, column, systematic))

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

    def _located(self, rule: ShapeRule, pattern: str, column: Column, systematic: str) -> tuple[Path, str]:
        file = rule.file
        if self.mass is None and "$MASS" in file + pattern:
            rule.line.fail("the line uses $MASS, so a mass must be given")
        values = {"$PROCESS": column.process, "$CHANNEL": column.channel, "$SYSTEMATIC": systematic}
        for keyword, value in {**values, "$MASS": self.mass or ""}.items():
            file, pattern = file.replace(keyword, value), pattern.replace(keyword, value)
        return self.folder / file, pattern

    def _read(self, rule: ShapeRule, path: Path, key: str) -> Histogram:
        found = self._first_cycle(path, key)
        if found is not None and found[1].startswith("Roo"):
            refuse_workspace(rule.line, f"the {found[1]} {key!r}")
        histogram = self.files.histogram(path, key if found is None else found[0])
        if histogram.values.ndim != 1:
            raise InputError(f"{path}: {key!r} has {histogram.values.ndim} dimensions, and datacards take only one")
        return histogram

    def _first_cycle(self, path: Path, key: str) -> tuple[str, str] | None:
        """The key and class of the first object listed under a name.

        That is the one ROOT, and so Combine, reads. In files that ROOT wrote it is also the newest.
        """
        folder, _, name = key.strip("/").rpartition("/")
        if (path, folder) not in self._listings:
            top = self.files.file(path)
            with reading(path):
                directory = top.get(folder) if folder else top
                classes = directory.classnames(recursive=False) if hasattr(directory, "classnames") else {}
            self._listings[path, folder] = {
                cycled.rpartition(";")[0]: (f"{folder}/{cycled}", kind) for cycled, kind in reversed(classes.items())
            }
        return self._listings[path, folder].get(name)
