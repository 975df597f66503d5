"""Writing a model as pyhf JSON, with its MC statistics in the nearest form that the format has."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hepprof.errors import HepprofError, InputWarning, ModelError
from hepprof.files import PathLike
from hepprof.io.pyhf.writer import write_workspace
from hepprof.model.checks import copy_with
from hepprof.model.constraints import Gaussian, Poisson
from hepprof.model.model import Model
from hepprof.model.parameters import Parameter
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.mc_statistics import MC_STAT_GROUP, PartialFactors
from hepprof.model.templates.modifiers import BinFactors, HistoSys
from hepprof.tables import listing

_OFF_BOUND = 0.01  # pyhf cannot start where a bin with events expects none


def write_pyhf(model: Model, path: PathLike) -> None:
    """Write a model as a pyhf workspace.

    The format has no Poisson term that several samples share, and none for a bin without MC events. These become
    Gaussian, and an `InputWarning` then says how far that moves the results.

    Args:
        model: A model of template channels. Any other difference from its likelihood raises a `ModelError` with the
            reason, and nothing is written.
        path: The JSON file, gzipped if the name ends in `.gz`.
    """
    if not isinstance(model, Model):
        raise ModelError(f"write_pyhf takes a model and a path, not a {type(model).__name__}")
    nearest = _Nearest(model)
    write_workspace(nearest.model, path)
    if nearest.changed:
        changes = "; ".join(_changes(model, nearest.model)) or "the model could not be fitted to say by how much"
        message = f"pyhf JSON cannot hold the MC statistics of {listing(sorted(nearest.changed))} exactly, and the "
        warnings.warn(f"{message}nearest form moves the results: {changes}", InputWarning, stacklevel=2)


class _Nearest:
    """The `model` in a form that the format holds, and the channels whose likelihood that has `changed`."""

    def __init__(self, given: Model) -> None:
        self.changed: set[str] = set()
        self._parameters = dict(given.parameters)
        parts = [self._channel(p) if isinstance(p, TemplateChannel) and p.mc_stat is True else p for p in given.parts]
        names = set().union(*(part.parameter_names() for part in parts))
        kept = [parameter for name, parameter in self._parameters.items() if name in names]
        self.model = Model(parts, given.poi, parameters=kept).mask(*given.masked)

    def _channel(self, channel: TemplateChannel) -> TemplateChannel:
        per_bin, samples, bins = channel.bin_parameters, [], np.arange(channel.counts.size)
        listed = [factor for factors in per_bin.factors.values() for factor in factors]
        gaussian: dict[BinFactors, BinFactors] = {
            factor: self._gaussian(factor, channel.name)
            for factor in dict.fromkeys(listed)
            if isinstance(factor, PartialFactors) and (listed.count(factor) > 1 or (factor.shares != 1).any())
        }
        factors = {name: [gaussian.get(factor, factor) for factor in own] for name, own in per_bin.factors.items()}
        shifts = {}
        for sample in channel.samples:
            own = {item.name for item in sample.systematics}
            shifts[sample.name] = [shift for shift in per_bin.shifts[sample.name] if shift.name in own]
            variations = [
                HistoSys(self._unit_gaussian(p.name, channel.name), sample.nominal + shift.sizes * (bins == i))
                for shift in per_bin.shifts[sample.name]
                for i, p in enumerate(shift.parameters)
                if shift.name not in own and p is not None and shift.sizes[i]
            ]
            samples.append(copy_with(sample, systematics=(*sample.systematics, *variations)))
        laid_out = replace(per_bin, factors=factors, shifts=shifts)
        return copy_with(channel, samples=tuple(samples), bin_parameters=laid_out)

    def _unit_gaussian(self, name: str, channel: str) -> Parameter:
        """The parameter of one bin's shift, under a name that pyhf takes for a single one."""
        old = self._parameters[name]
        new = replace(old, name=f"{name.rpartition('[')[0]}_bin{name.rpartition('[')[2][:-1]}")
        if not isinstance(old.constraint, Poisson):
            return new
        self.changed.add(channel)
        start = old.value if old.fixed else max(old.value, _OFF_BOUND)
        return replace(new, value=start, bounds=old.limits, constraint=Gaussian(old.constraint.centre, 1.0))

    def _gaussian(self, factors: PartialFactors, channel: str) -> BinFactors:
        """Factors on the whole yield, with the same mean and variance."""
        self.changed.add(channel)
        for declared, share in zip(factors.parameters, factors.shares.tolist(), strict=True):
            if isinstance(declared, Parameter) and (old := self._parameters[declared.name]).constraint is not None:
                value, mean = (1 + share * (factor - 1) for factor in (old.value, old.constraint.centre))
                constraint = Gaussian(mean, share * old.constraint.width)
                self._parameters[old.name] = replace(old, value=max(value, 0), bounds=(0, None), constraint=constraint)
        return BinFactors(factors.name, factors.parameters)


def _changes(model: Model, nearest: Model) -> Iterator[str]:
    """Differences only, so that they give no observed result away."""
    from hepprof.inference.fits.fit import fit
    from hepprof.inference.limits.limit import limit
    from hepprof.inference.limits.significance import significance

    with suppress(HepprofError):
        old, new = fit(model), fit(nearest)
        names = [model.poi] if model.poi else [n for n, p in model.parameters.items() if p.group != MC_STAT_GROUP]
        if moves := {n: abs(new.values[n] - old.values[n]) / old.errors[n] for n in names if old.errors[n] > 0}:
            name = max(moves, key=moves.__getitem__)
            growth = new.errors[name] / old.errors[name] - 1
            yield f"the fitted {name!r} by {moves[name]:.2f} of its error, and that error by {growth:+.1%}"
    with suppress(HepprofError, ZeroDivisionError):
        before, after = (limit(each, method="asymptotic").observed for each in (model, nearest))
        yield f"the asymptotic limit by {after / before - 1:+.1%}"
    with suppress(HepprofError):
        before, after = (significance(each, method="asymptotic").observed for each in (model, nearest))
        yield f"the significance by {after - before:+.2f}"
