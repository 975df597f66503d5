"""What all results share: a table, and warnings with codes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hepprof.tables import Table


@dataclass(frozen=True)
class Notice:
    """Something that a reader of a result should know.

    Attributes:
        code: A short name for its kind, which stays the same between releases so that scripts can test it.
        message: What happened, in words.
    """

    code: str
    message: str

    def __str__(self) -> str:
        return f"warning [{self.code}]: {self.message}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """The base of all results. One prints as a table, `hp.save` stores it, and `hp.plot` draws it.

    Attributes:
        warnings: What a reader of the result should know.
    """

    warnings: tuple[Notice, ...] = ()

    @abstractmethod
    def table(self) -> Table:
        """The table that printing shows."""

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
