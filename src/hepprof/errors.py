"""The exceptions that hepprof raises for a user's mistake or a failed fit."""

import difflib
from collections.abc import Iterable, Mapping


class HepprofError(Exception):
    """Base of every error that names a cause the user can act on."""


class ModelError(HepprofError):
    """A model, or an argument that refers to it, is declared wrongly."""


class FormulaError(ModelError):
    """A formula cannot be parsed or built."""


class InputError(HepprofError):
    """A file cannot be read or written, or does not hold what it should."""


class InputWarning(UserWarning):
    """A file was read, but something in it deserves a look, such as a slip that was taken as its own tool takes it."""


class FitError(HepprofError):
    """A fit did not converge.

    Args:
        message: Which fit failed, and why.
        values: The parameters' values where it stopped; kept as `values`.
        nll: -ln L there; kept as `nll`.
    """

    def __init__(self, message: str, values: Mapping[str, float] | None = None, nll: float | None = None):
        super().__init__(message)
        self.values = dict(values or {})
        self.nll = nll


class ZeroLikelihoodError(FitError):
    """The data are impossible at every parameter value tried, as with events in a bin that expects none."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    message = f"unknown {kind} {name!r}"
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5):
        return f"{message}; did you mean {by_lower_case[nearest[0]]!r}?"
    if not names:
        return f"{message}; there are none"
    return f"{message}; choose from {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else ''}"


def check_choice(kind: str, name: object, known: Iterable[str]) -> None:
    """Raise a `ModelError` unless `name` is among `known`."""
    if not isinstance(name, str) or name not in known:
        raise ModelError(unknown_name(kind, name, known))
