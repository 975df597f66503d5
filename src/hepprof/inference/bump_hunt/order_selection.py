"""Which orders of each family the data need: the "F-test" of the CMS diphoton analyses."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from hepprof.arrays import Floats
from hepprof.blas import single_threaded
from hepprof.errors import ModelError
from hepprof.inference.checks.goodness_of_fit import goodness_of_fit
from hepprof.inference.result import Notice, Result
from hepprof.inference.yields.projection import Projection, project
from hepprof.minimize.fitter import Fitter, Minimizer
from hepprof.model.checks import probability, refuse_repeats, tuple_of, whole_number
from hepprof.model.model import Model
from hepprof.model.observables import Observable
from hepprof.model.parameters import Parameter
from hepprof.model.parametric.channel import Component, Ranges, Shaped
from hepprof.model.parametric.envelope import Envelope, Penalty
from hepprof.model.parametric.families import MAX_ORDER, Recipe, check_observable, orders_of
from hepprof.model.parametric.spectra import Spectrum, spectrum_channel
from hepprof.tables import Table, number

FAMILIES = ("bernstein", "exponential", "power_law", "laurent")
_STEM = "shape"


@dataclass(frozen=True)
class Candidate:
    """One function's fit. `p_value` is that of its gain over the order before, and NaN for a family's first.

    The `preferred` order is the last that the data need. `events` is the fitted yield in the whole range.
    """

    kind: str
    order: int
    nll: float
    events: float
    values: dict[str, float]
    p_value: float = math.nan
    goodness_of_fit: float = math.nan
    preferred: bool = False
    selected: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}{self.order}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrderSelection(Result):
    """The fits of each family's orders, and the functions chosen for an envelope.

    Attributes:
        observable: The observable of the spectrum.
        candidates: Every function that was tried, by name.
        spectrum: The fitted data, coarsely binned, from which the functions take their ranges and start values.
        energy: The collision energy of the dijet family.
        power: The first power of the Laurent family.
        projection: The data, with the best function.
        curves: Each selected function at `projection.points`.
    """

    observable: Observable
    candidates: dict[str, Candidate]
    spectrum: Spectrum
    energy: float | None
    power: float
    projection: Projection
    curves: dict[str, Floats]

    @property
    def selected(self) -> tuple[str, ...]:
        """The functions of the envelope, the best first, at a penalty of 1."""
        return _ranked(self.candidates)

    @property
    def events(self) -> float:
        """The best function's yield in the whole range, a blinded window included: a start for the yield."""
        return self.candidates[self.selected[0]].events

    def envelope(self, name: str, penalty: Penalty = 1.0) -> Envelope:
        """An envelope of the selected functions, which start at their fits.

        Args:
            name: The envelope's name. Its parameters' names begin with it.
            penalty: What each free parameter adds to -2 ln L, as in `Envelope`.

        Returns:
            A shape for a background component.
        """
        functions = {}
        for label in self.selected:
            found = self.candidates[label]
            recipe = Recipe(self.observable, self.spectrum, f"{name}_{label}", self.energy, self.power, found.values)
            functions[label] = recipe.build(found.kind, found.order)
        return Envelope(name, functions, penalty)

    def table(self) -> Table:
        lowest = min(found.nll for found in self.candidates.values())
        rows = [
            [
                name,
                f"{2 * (found.nll - lowest):.2f}",
                number(found.p_value, 2),
                number(found.goodness_of_fit, 2),
                "yes, preferred" if found.preferred else "yes" if found.selected else "no",
            ]
            for name, found in self.candidates.items()
        ]
        header = ["function", "2 Δ(-ln L)", "p of the gain", "goodness of fit", "in the envelope"]
        return self._table(f"Order selection along {self.observable.name}", header, rows)


@single_threaded
def select_orders(
    observable: Observable,
    data: Any,
    families: Sequence[str] = FAMILIES,
    *,
    edges: Any = None,
    ranges: Ranges = None,
    max_order: int = 6,
    p_preferred: float = 0.05,
    p_envelope: float = 0.1,
    p_fit: float = 0.01,
    energy: float | None = None,
    power: float = -4.0,
    toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    minimizer: Minimizer = "newton+migrad",
) -> OrderSelection:
    """Choose the background functions of an envelope by fits of rising order: the "F-test" of diphoton analyses.

    Args:
        observable: The observable of the spectrum.
        data: Events, a histogram, counts with `edges`, or a channel.
        families: The kinds of function to try; see `family`.
        edges: The bin edges, if the data are plain counts.
        ranges: The intervals to fit, such as the sidebands; by default the whole range.
        max_order: The highest order to try.
        p_preferred: A family's preferred order is the last in a row of gains in likelihood with p-values below this.
        p_envelope: The envelope also takes each order in the row of gains with p-values below this, if it fits well.
        p_fit: The goodness-of-fit p-value above which a function fits well.
        energy: The collision energy, for the dijet family.
        power: The first power of the Laurent family.
        toys: The number of toys for each goodness of fit; by default they are drawn only at low counts.
        seed: The seed of those toys.
        workers: The number of processes; by default all cores, for long jobs.
        executor: An executor to run the tasks on instead.
        minimizer: How each minimum is found, as in `fit`.

    Returns:
        Every function's fit and tests. Its `envelope(name)` is the shape to use.
    """
    check_observable(observable)
    kinds = tuple_of(families, str, "families")
    refuse_repeats(kinds, "family", "the list of families")
    if not kinds:
        raise ModelError("the order selection needs at least one family")
    orders = {kind: orders_of(kind, min(whole_number(max_order, "max_order", 1), MAX_ORDER)) for kind in kinds}
    p_fit = probability(p_fit, "p_fit")
    if probability(p_preferred, "p_preferred") > probability(p_envelope, "p_envelope"):
        raise ModelError("p_preferred cannot be above p_envelope, which is the looser of the two tests")
    channel = spectrum_channel(observable, data, edges, ranges)
    if (data if isinstance(data, Shaped) else channel).data.typical_weight is not None:
        raise ModelError("the order selection needs unweighted events: its p-values do not hold with weights")
    recipe = Recipe(observable, Spectrum.of(channel), _STEM, energy, power)
    candidates, notices = {}, []
    for kind in kinds:
        tried = list(_rising(channel, recipe, kind, orders[kind], p_envelope, minimizer))
        last = next((i for i, found in enumerate(tried) if found.p_value >= p_preferred), len(tried)) - 1
        for index, found in enumerate(tried):
            if not found.p_value >= p_envelope:
                model = _model(channel, recipe, found)
                quality = goodness_of_fit(
                    model, toys=toys, seed=seed, workers=workers, executor=executor, minimizer=minimizer
                ).p_value
                selected = index == last or quality > p_fit
                found = replace(found, goodness_of_fit=quality, preferred=index == last, selected=selected)
            candidates[found.name] = found
            if found.preferred and not found.goodness_of_fit > p_fit:
                message = f"{found.name}, the preferred order, has a goodness of fit of {found.goodness_of_fit:.2g}"
                notices.append(Notice("poor_fit", message))
        if last > 0 and tried[last].order == orders[kind][-1]:
            notices.append(Notice("max_order", f"{tried[last].name} still gains; raise max_order to try further"))
    shown = {name: project(_model(channel, recipe, candidates[name])) for name in _ranked(candidates)}
    best = next(iter(shown.values()))
    return OrderSelection(
        observable=observable,
        candidates=candidates,
        spectrum=recipe.spectrum,
        energy=energy,
        power=power,
        projection=replace(best, post_fit=True),
        curves={name: np.interp(best.points, one.points, one.curve) for name, one in shown.items()},
        warnings=tuple(notices),
    )


def _ranked(candidates: dict[str, Candidate]) -> tuple[str, ...]:
    selected = (found for found in candidates.values() if found.selected)
    return tuple(found.name for found in sorted(selected, key=lambda found: 2 * found.nll + found.order))


def _model(channel: Shaped, recipe: Recipe, found: Candidate) -> Model:
    shape = replace(recipe, starts=found.values).build(found.kind, found.order)
    background = Component("background", shape, Parameter("events", found.events, bounds=(0, None)))
    return Model([spectrum_channel(recipe.x, channel, component=background)])


def _rising(
    channel: Shaped, recipe: Recipe, kind: str, orders: range, p_envelope: float, minimizer: Minimizer
) -> Iterator[Candidate]:
    """Each order's fit, up to the first that gains too little."""
    before = None
    for order in orders:
        found = _fitted(channel, recipe, Candidate(kind, order, math.inf, channel.data.total, {}), minimizer)
        if before is not None:
            gain = max(2 * (before.nll - found.nll), 0.0)
            found = replace(found, p_value=float(chdtrc(order - before.order, gain)))
        yield (before := found)
        if found.p_value >= p_envelope:
            return


def _fitted(channel: Shaped, recipe: Recipe, start: Candidate, minimizer: Minimizer) -> Candidate:
    fitter = Fitter.of(_model(channel, recipe, start), None, minimizer)
    best = fitter.minimize()
    values = {name.removeprefix(f"{_STEM}_"): value for name, value in fitter.named(best.x).items()}
    return replace(start, nll=best.nll, events=values.pop("events"), values=values)
