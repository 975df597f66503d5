"""Saying which `Term`s stood for measurements in the Asimov sets or toys behind a result."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from hepprof.inference.result import Notice, Result
from hepprof.model.model import Model
from hepprof.model.parts import Penalty, Term
from hepprof.tables import listing

T = TypeVar("T")
_CODE = "measured_terms"
# The fields of results that are filled from toys or Asimov sets, unless they are empty or 0.
_SIMULATED = ("toys", "closures", "quantiles", "expected_p_value", "expected_p_values")


def with_measured_terms(result: T, model: object) -> T:
    """The result with a warning if it rests on such data. A regularisation among those terms would show no bias."""
    if not isinstance(result, Result) or not isinstance(model, Model):
        return result
    terms = [part for part in model.parts if isinstance(part, Term) and not isinstance(part, Penalty)]
    if not terms or any(notice.code == _CODE for notice in result.warnings):
        return result
    if not (any(term.is_drawn for term in terms) or any(np.any(getattr(result, name, 0)) for name in _SIMULATED)):
        return result
    message = (
        f"Asimov data and toys treat {listing([term.name for term in terms])} as measurements that follow the truth; "
        "make a regularisation an hp.Penalty, or its bias stays hidden"
    )
    return replace(result, warnings=(*result.warnings, Notice(_CODE, message)))
