"""Several quantities from one fit: parameters of interest, and formulas of parameters."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from hepprof.batch.tasks import Workers
from hepprof.errors import ModelError, check_choice
from hepprof.formula.nodes import Formula
from hepprof.inference.arguments import ONE_SIGMA, fitting, freed
from hepprof.inference.derived import formula_of, with_parameters_of
from hepprof.inference.limits.interval import METHODS, IntervalMethod
from hepprof.inference.measurement.ends import all_ends, notices_of
from hepprof.inference.measurement.joint_test import JointTest
from hepprof.inference.measurement.result import MeasureResult
from hepprof.inference.result import distinct
from hepprof.inference.systematics.breakdown import group_members, shifted_variances
from hepprof.likelihood.yields import QuantityFunctions
from hepprof.minimize.covariance import uncertainty
from hepprof.minimize.fitter import Fix, Minimizer
from hepprof.minimize.profile.points import NOISE
from hepprof.model.checks import checked_name, dict_of
from hepprof.model.model import Model, checked_model
from hepprof.model.names import Names, in_natural_order, spelled_out
from hepprof.model.parameters import Parameter

Quantities = Names | Mapping[str, Formula | str]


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
    likelihood = fitter.likelihood
    options = {"cl": cl, "method": method, "fix": fix, "toys": toys, "seed": seed, "minimizer": minimizer}
    free = {name: i for i, name in enumerate(likelihood.names) if not fitter.held[i] and name not in measured}
    constrained = [name for name in model.measurements() if name in free]
    choices = [name for name in model.choices if name in free]
    frozen, best = [free[name] for name in (*constrained, *choices)], fitter.minimize()
    stated = spelled_out(dict_of(prediction, "prediction"), model.parameters)
    predicted = likelihood.vector({**(fix or {}), **stated})
    while True:
        best, spread, ends = all_ends(model, fitter, best, formulas, [*constrained, *choices], options, pool)
        joint = JointTest(fitter, indices, predicted, best)
        if joint.null is None or joint.null.nll > best.nll - NOISE:
            break
        if (lowest := fitter.minimize(near=[joint.null.x])).nll > best.nll - NOISE:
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

    by_toys = method != "profile" and (joint.needs_toys or any(one.method != "profile" for one in ends))
    test, notices = joint.outcome(by_toys, toys, seed, pool), notices_of(model, fitter, best, spread)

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
        statistic=test.statistic,
        degrees_of_freedom=len(indices),
        p_value=test.p_value,
        toys=test.toys,
        asimov=model.is_asimov,
        warnings=distinct([*notices, *test.notices]),
    )


def _formulas(model: Model, quantities: Quantities | None) -> dict[str, Formula]:
    if not isinstance(quantities, Mapping):
        if not (
            names := model.pois if quantities is None else in_natural_order(quantities, model.parameters, "parameter")
        ):
            raise ModelError("name the quantities to measure, or give the model its parameters of interest with poi=")
        return {name: model.parameters[name] for name in names}
    if not quantities:
        raise ModelError("there is no quantity to measure")
    return {checked_name(name, "quantity"): formula_of(model, given) for name, given in quantities.items()}
