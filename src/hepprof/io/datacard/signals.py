"""What scales each signal process."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from hepprof.errors import ModelError
from hepprof.formula.nodes import Formula, Symbol, symbols
from hepprof.formula.parser import parse
from hepprof.io.datacard.card import Column
from hepprof.io.lines import notice

SIGNAL_STRENGTH = "r"


class Strengths:
    """The formula of each signal's column, and the `names` in them. Without the user's patterns, that is `r`.

    As in Combine's `multiSignalModel`, a signal that no pattern matches is not scaled. A pattern that matches no
    signal is for the backgrounds that it matches.
    """

    def __init__(
        self, signals: Mapping[str, str] | None, columns: Iterable[Column], backgrounds: Collection[Column]
    ) -> None:
        if not (signals is None or (isinstance(signals, Mapping) and all(isinstance(key, str) for key in signals))):
            raise ModelError("signals must map patterns of process names to parameters, as in {'ggH*': 'r_ggH'}")
        columns, texts = list(columns), {key: str(text) for key, text in (signals or {"*": SIGNAL_STRENGTH}).items()}
        matches = {pattern: {column for column in columns if _is_for(pattern, column)} for pattern in texts}
        for pattern in signals or ():
            matches[pattern] = matches[pattern] or {column for column in backgrounds if _is_for(pattern, column)}
            if not matches[pattern]:
                known = sorted({column.process for column in (*columns, *backgrounds)})
                raise ModelError(f"signals: {pattern!r} matches none of the processes {known}")
        formulas = {pattern: parse(text, Symbol) for pattern, text in texts.items()}
        scaled = dict.fromkeys([*columns, *sorted(set[Column]().union(*matches.values()))])
        chosen = {column: _narrowest(column, matches, texts) for column in scaled}
        if left_out := sorted({column.process for column, pattern in chosen.items() if pattern is None}):
            notice(f"signals: no pattern matches {', '.join(left_out)}, so as in Combine the rate stays as it is")
        self.by_column: dict[Column, Formula] = {c: formulas[key] for c, key in chosen.items() if key is not None}
        self.names = list(dict.fromkeys(symbol.name for symbol in symbols(formulas.values())))


def _is_for(pattern: str, column: Column) -> bool:
    return fnmatchcase("/".join(column) if "/" in pattern else column.process, pattern)


def _narrowest(column: Column, matches: Mapping[str, set[Column]], texts: Mapping[str, str]) -> str | None:
    """The pattern that is a special case of the others that match, in whatever order they are given."""
    matching = [pattern for pattern in matches if column in matches[pattern]]
    best = min(matching, key=lambda pattern: len(matches[pattern]), default=None)
    for other in matching:
        if best is not None and texts[other] != texts[best] and not matches[best] < matches[other]:
            raise ModelError(
                f"signals: both {best!r} and {other!r} match {column}, and neither is a special case of the other; "
                "make them match different processes"
            )
    return best
