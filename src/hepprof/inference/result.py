"""What all results share: a table, and warnings with codes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hepprof.tables import Table


@dataclass(frozen=True)
class Notice:
    """Something that a reader of a result should know. `code` is stable, for scripts to test."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"warning [{self.code}]: {self.message}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """Prints as a table in a terminal or a notebook. `hp.save` stores it and `hp.plot` draws it."""

    warnings: tuple[Notice, ...] = ()

    @abstractmethod
    def table(self) -> Table: ...

    def _table(
        self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Sequence[str] = ()
    ) -> Table:
        return Table(title, header, list(rows), [*notes, *map(str, self.warnings)])

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def distinct(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    return tuple(dict.fromkeys(notices))
