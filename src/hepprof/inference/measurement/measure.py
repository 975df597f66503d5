"""Several quantities from one fit: parameters of interest, and formulas of parameters."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.batch.tasks import Workers, run_tasks
from hepprof.errors import ModelError, ZeroLikelihoodError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import ONE_SIGMA, fitting, freed, two_sided_level
from hepprof.inference.derived import Quantity, formula_of, tied, with_parameters_of
from hepprof.inference.fits.diagnostics import review
from hepprof.inference.limits.hypotheses import Hypotheses
from hepprof.inference.limits.interval import METHODS, IntervalMethod, interval
from hepprof.inference.limits.method import for_interval
from hepprof.inference.measurement.result import MeasureResult, Pair
from hepprof.inference.result import Notice, distinct
from hepprof.inference.systematics.breakdown import frozen_profile, group_members, shifted_variances
from hepprof.inference.toys.fits import ToyBatch
from hepprof.inference.toys.source import ToySource, failure_notices, tied_with
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.minimize.covariance import Uncertainty, uncertainty
from hepprof.minimize.fitter import Fitter, Fix, Minimizer
from hepprof.minimize.local.local import Minimum
from hepprof.minimize.profile.profile import NOISE, Profile
from hepprof.model.checks import checked_name, finite, whole_number
from hepprof.model.model import Model, checked_model
from hepprof.model.names import Names, in_natural_order
from hepprof.model.parameters import Parameter

Quantities = Names | Mapping[str, Formula | str]
_TOYS, _TOYS_IN_TAIL = 2000, 10


class _Study(NamedTuple):
    """What the intervals of all quantities share. `frozen` are the systematics."""

    model: Model
    fitter: Fitter
    best: Minimum
    spread: Uncertainty
    frozen: list[str]
    options: dict[str, Any]


class _Ends(NamedTuple):
    """`lower` is the place of a fit that ended below the global one, if one did."""

    method: str
    pieces: tuple[Pair, ...]
    profile: Pair
    statistical: Pair
    lower: Floats | None = None


@fitting
def measure(
    model: Model,
    quantities: Quantities | None = None,
    *,
    prediction: Mapping[str, float] | None = None,
    groups: Mapping[str, Names] | None = None,
    cl: float = ONE_SIGMA,
    method: IntervalMethod = "auto",
    fix: Fix | None = None,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> MeasureResult:
    """Measure several quantities at once, each with all other parameters profiled.

    Args:
        model: The model, with its data.
        quantities: Names or patterns of parameters, or formulas of parameters and yields by the names that they are
            to have; by default the model's parameters of interest.
        prediction: The parameters' predicted values, if not their start values.
        groups: The names or patterns of each group's systematics; by default the parameters' own groups.
        cl: The confidence level of the intervals.
        method: "profile" takes the likelihood ratio as chi-squared, and "feldman-cousins" takes it from toys. "auto"
            uses toys where the first would not hold.
        fix: Parameters to hold at these values, and envelopes at these functions.
        toys: The number of toys for each hypothesis, where toys are used.
        seed: The seed of the toys.
        workers: The number of local processes. The result does not depend on it.
        executor: Where the fits run, in place of local processes.
        minimizer: How the minima are found, as in `fit`.

    Returns:
        Each quantity's interval with its statistical and systematic parts, their covariance, the impacts of the
        systematics on all of them, and the joint p-value of the prediction.

    Examples:
        >>> a, b = hp.Parameter("a", 1.0), hp.Parameter("b", 1.0)
        >>> samples = [hp.Sample("first", [400, 0], scale=a), hp.Sample("second", [0, 900], scale=b)]
        >>> model = hp.Model([hp.TemplateChannel("sr", [400, 900], samples)], poi=["a", "b"])
        >>> result = hp.measure(model, {"a": a, "total": 400 * a + 900 * b})
        >>> round(result.errors["a"], 3), round(result.errors["total"] ** 2)
        (0.05, 1300)
    """
    check_choice("method", method, METHODS)
    formulas, pool = _formulas(checked_model(model), quantities), Workers(workers, executor)
    model = with_parameters_of(list(formulas.values()), model)
    measured = list(dict.fromkeys(formula.name for formula in formulas.values() if isinstance(formula, Parameter)))
    fitter, indices = freed(model, list(measured), fix, minimizer)
    likelihood, options = fitter.likelihood, {"cl": cl, "fix": fix, "toys": toys, "seed": seed, "minimizer": minimizer}
    free = {name: i for i, name in enumerate(likelihood.names) if not fitter.held[i] and name not in measured}
    constrained = [name for name in model.measurements() if name in free]
    choices = [name for name in model.choices if name in free]
    frozen, best = [free[name] for name in (*constrained, *choices)], fitter.minimize()
    predicted = likelihood.vector({**(fix or {}), **{n: finite(v, n) for n, v in (prediction or {}).items()}})
    while True:
        spread = uncertainty(best)
        study = _Study(model, fitter, best, spread, [*constrained, *choices], options | {"method": method})
        ends = run_tasks(_ends, study, list(formulas.items()), pool, "measuring")
        null = _held_at(fitter, indices, predicted, best)
        lower = [one.lower for one in ends if one.lower is not None]
        lower += [null.x] if null is not None and null.nll < best.nll - NOISE else []
        if not lower or (lowest := fitter.minimize(near=lower[:1])).nll > best.nll - NOISE:
            break
        best = lowest

    functions = QuantityFunctions(list(formulas.values()), likelihood.position)
    names, slopes = [likelihood.names[i] for i in functions.parameters], functions.jacobian(best.x)
    held = replace(fitter, start=best.x, held=fitter.held | np.isin(np.arange(len(best.x)), frozen))
    alone = uncertainty(held.minimize(near=[best.x], guide=replace(best, others=())))
    columns = slopes @ np.array([spread.covariance.column(index) for index in functions.parameters])
    errors, values = np.sqrt(spread.covariance.variances()), functions.values(best.x)
    shifts = [shifted_variances(model, constrained, fitter.named(best.x), fitter.named(row)) for row in columns]
    members = group_members(model, groups, free, constrained, choices) or {"all": constrained}

    statistic = math.inf if null is None else max(2 * (null.nll - best.nll), 0.0)
    p_value, count, notices = (
        chdtrc(len(indices), statistic) if indices else math.nan,
        0,
        [*review(fitter, best, spread)],
    )
    on_bound = any(predicted[i] in (fitter.lower[i], fitter.upper[i]) for i in indices)
    is_weighted = bool(indices) and Profile(fitter, indices[0], best).calibration != 1
    needs_toys = on_bound or is_weighted or any(one.method != "profile" for one in ends)
    if indices and null is not None and method != "profile" and needs_toys:
        count = whole_number(toys or _TOYS, "toys", 20)
        batch = ToyBatch(fitter, indices, ToySource(null.x, seed, "the prediction", "fitted"), count, pool)
        p_value, toy_notices = _toy_p_value(batch, predicted[indices], statistic)
        notices = [*notices, *toy_notices]

    by_name = dict(zip(formulas, ends, strict=True))
    total, statistical = (
        {
            name: abs(np.subtract(getattr(one, field), value))
            for (name, one), value in zip(by_name.items(), values, strict=True)
        }
        for field in ("profile", "statistical")
    )
    with np.errstate(invalid="ignore"):  # both intervals may be open
        systematic = {name: np.sqrt((total[name] ** 2 - statistical[name] ** 2).clip(0)) for name in formulas}
    return MeasureResult(
        cl=cl,
        values=dict(zip(formulas, values.tolist(), strict=True)),
        intervals={name: (one.pieces[0][0], one.pieces[-1][1]) for name, one in by_name.items()},
        pieces={name: one.pieces for name, one in by_name.items() if len(one.pieces) > 1},
        methods={name: one.method for name, one in by_name.items()},
        statistical={name: tuple(pair.tolist()) for name, pair in statistical.items()},
        systematic={name: tuple(pair.tolist()) for name, pair in systematic.items()},
        covariance=slopes @ spread.covariance.of(names) @ slopes.T,
        statistical_covariance=slopes @ alone.covariance.of(names) @ slopes.T,
        impacts={name: columns[:, free[name]] / errors[free[name]] for name in constrained if errors[free[name]] > 0},
        groups={
            group: np.sqrt([sum(shift[name] for name in own if name in shift) for shift in shifts])
            for group, own in members.items()
            if set(own) & set(constrained)
        },
        prediction=dict(zip(formulas, functions.values(predicted).tolist(), strict=True)),
        statistic=statistic,
        degrees_of_freedom=len(indices),
        p_value=float(p_value),
        toys=count,
        warnings=distinct(notices),
    )


def _formulas(model: Model, quantities: Quantities | None) -> dict[str, Formula]:
    if not isinstance(quantities, Mapping):
        if not (
            names := model.pois if quantities is None else in_natural_order(quantities, model.parameters, "parameter")
        ):
            raise ModelError("name the quantities to measure, or give the model its parameters of interest with poi=")
        return {name: model.parameters[name] for name in names}
    return {checked_name(name, "quantity"): formula_of(model, given) for name, given in quantities.items()}


def _held_at(fitter: Fitter, indices: Sequence[int], x: Floats, best: Minimum) -> Minimum | None:
    """None if the data are impossible there."""
    try:
        return fitter.minimize({index: x[index] for index in indices}, [best.x], best) if indices else best
    except ZeroLikelihoodError:
        return None


def _toy_p_value(batch: ToyBatch, predicted: Floats, statistic: float) -> tuple[float, list[Notice]]:
    """Beyond the last few toys, the tail is continued in the shape of the chi-squared distribution."""
    q = batch.twice_delta(predicted[None])[:, 0]
    q = np.sort(np.repeat(q, batch.copies.astype(int)))
    q, failed = q[~np.isnan(q)], int(np.isnan(q).sum())
    notices, anchor = list(failure_notices(failed, len(q) + failed, batch.error)), min(statistic, q[-_TOYS_IN_TAIL])
    share = np.mean(q >= tied_with(anchor))
    if anchor < tied_with(statistic):
        notices.append(
            Notice("extrapolated", f"the p-value is beyond the reach of {len(q)} toys, so it is approximate")
        )
    return float(share * chdtrc(len(predicted), statistic) / chdtrc(len(predicted), anchor)), notices


def _ends(study: _Study, task: tuple[str, Formula]) -> _Ends:
    (model, fitter, best, spread, frozen, options), (name, formula) = study, task
    fix, level = options["fix"], two_sided_level(options["cl"])
    if isinstance(formula, Parameter):
        quantity, own, start = Quantity(model, formula.name), fitter, best
    else:
        quantity = tied(model, formula, f"({name})" if name in model.parameters else name, fix, fitter, best, spread)
        own = freed(quantity.model, [quantity.target], fix, fitter.minimizer)[0]
        start = own.minimize()
    index = own.likelihood.index(str(quantity.target))
    test = Hypotheses(own, index)
    test.data = Profile(own, index, start)
    profile = test.profile_set(level)
    if test.data.best.nll < best.nll - NOISE:
        lower = own.named(test.data.best.x)
        return _Ends("", (), (0.0, 0.0), (0.0, 0.0), np.array([lower[key] for key in fitter.likelihood.names]))
    method = options["method"]
    if method == "auto":
        needs_toys = options["toys"] or for_interval(quantity.model, test, level, fix).needs_toys
        method = "feldman-cousins" if needs_toys else "profile"
    pieces = profile = tuple((_exact(quantity, test.data, a), _exact(quantity, test.data, b)) for a, b in profile)
    if method != "profile":
        pieces = interval(quantity.model, quantity.target, **options | {"method": method}).intervals
    statistical = _around(profile)
    if frozen:
        alone = frozen_profile(own, index, test.data.best, [own.likelihood.position[key] for key in frozen])
        low, high = (_exact(quantity, alone, end) for end in alone.interval(level))
        statistical = low, high
    return _Ends(method, pieces, _around(profile), statistical)


def _exact(quantity: Quantity, profile: Profile, end: float) -> float:
    """The end of an interval without the tie's slack, which matters where systematics make most of the error."""
    if quantity.formula is None or math.isinf(end):
        return end
    centre, reached = profile.estimate, quantity.exact(profile.fitter.named(profile.at(end).x))
    # The parameter overshoots by the factor by which the formula falls short, unless a bound has stopped that.
    is_stopped = abs(end - reached) * abs(end - centre) > 1.5 * quantity.slack**2 * profile.twice_delta(end)[0]
    return (
        reached if is_stopped else centre + math.copysign(abs((end - centre) * (reached - centre)) ** 0.5, end - centre)
    )


def _around(pieces: Sequence[Pair]) -> Pair:
    return pieces[0][0], pieces[-1][1]
