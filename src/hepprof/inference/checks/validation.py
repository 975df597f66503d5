"""Checks of a model's inputs, before any fit."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hepprof.arrays import Floats, Mask
from hepprof.inference.checks.findings import CODES, Finding
from hepprof.inference.checks.shape_checks import shape_findings
from hepprof.inference.result import Notice, Result
from hepprof.inference.yields.prediction import signal_samples
from hepprof.likelihood.evaluation import VALUE
from hepprof.likelihood.likelihood import Likelihood, likelihood_of
from hepprof.model.blinding import predicting_all
from hepprof.model.checks import positive
from hepprof.model.hidden import depends_on_shifted
from hepprof.model.histograms import Axis, bin_name
from hepprof.model.model import Model
from hepprof.model.parametric.channel import Shaped
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import HistoSys, NormSys
from hepprof.model.templates.samples import Sample
from hepprof.tables import Table, percent

_SAME = 1e-7  # relative; the rounding of a 32-bit float
_NOTICEABLE = 1e-3  # of the sample's yield: a smaller shift has no sign to speak of
_ROWS_PER_CODE, _MOST_BINS_NAMED, _MOST_VARIATIONS = 8, 5, 12


@dataclass(frozen=True, eq=False)
class VariedSample:
    """The histograms of one suspect variation, for plots. `errors` are the nominal's MC errors."""

    channel: str
    sample: str
    systematic: str
    shape: tuple[int, ...]
    axes: tuple[Axis, ...]
    nominal: Floats
    errors: Floats
    down: Floats
    up: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValidationResult(Result):
    """What is suspect in a model's inputs.

    Attributes:
        findings: Every finding, the most serious and weightiest first.
        variations: The histograms of the weightiest suspect variations, for plots.
    """

    findings: tuple[Finding, ...]
    variations: tuple[VariedSample, ...]

    def table(self, most: int = _ROWS_PER_CODE) -> Table:
        """The findings as a table.

        Args:
            most: How many of the weightiest findings of each code to show.

        Returns:
            The table, which prints as text and converts to CSV or LaTeX.
        """
        rows = []
        for code, group in groupby(self.findings, key=lambda finding: finding.code):
            found = list(group)
            rows += [[code, f.channel, f.sample, f.systematic, f.message] for f in found[:most]]
            if len(found) > most:
                rows.append([code, "", "", "", f"and {len(found) - most} more that weigh less"])
        title = f"Validation of the inputs: {len(self.findings) or 'no'} finding{'s' * (len(self.findings) != 1)}"
        return self._table(title, ["finding", "channel", "sample", "systematic", "what"], rows)


def validate(model: Model, *, large: float = 0.5, mc_error: float = 0.2) -> ValidationResult:
    """Look for suspect histograms, yields and variations in every channel, without a fit.

    Args:
        model: The model. The data of its masked channels are not looked at.
        large: The fraction by which a variation must change a yield to be reported as large.
        mc_error: The fraction of a bin's prediction above which its MC error is reported as poor.

    Returns:
        The findings, each with a code, its place and how much it matters.

    Examples:
        >>> sample = hp.Sample("top", [100], systematics=[hp.NormSys("jes", up=1.1, down=1.05)])
        >>> [one.code for one in hp.validate(hp.Model([hp.TemplateChannel("sr", [100], [sample])])).findings]
        ['same_sign']
    """
    large, mc_error, fitted = positive(large, "large"), positive(mc_error, "mc_error"), likelihood_of(model)
    whole = model.derived(predicting_all)
    likelihood = likelihood_of(whole)
    checks, findings = {}, list[Finding]()
    if likelihood.templates is not None:
        yields, errors = likelihood.templates.sample_yields(likelihood.start), _bin_errors(whole, likelihood)
        for name, channel in model.channels.items():
            if isinstance(channel, TemplateChannel):
                if depends_on_shifted(channel):  # its yields at the start values are those of the fit
                    yields[name], errors[name] = {s.name: s.nominal for s in channel.samples}, 0 * errors[name]
                checks[name] = _Checks(channel, yields[name], name in model.masked, large)
                findings += checks[name].all(set(signal_samples(channel, model.pois)), errors[name], mc_error)
    weightiest = sorted((f for f in findings if f.systematic and f.code != "no_effect"), key=lambda f: -f.weight)
    for channel in model.channels.values():
        findings += shape_findings(model, channel, large) if isinstance(channel, Shaped) else ()
    # A negative expectation is among the findings, in words that do not speak of a fit.
    notices = [Notice(code, message) for code, message in fitted.remarks(fitted.start) if code != "zero_expectation"]
    if not math.isfinite(fitted.evaluate(fitted.start, VALUE).value):
        notices.append(Notice("impossible_start", f"at the start values, {fitted.why_impossible(fitted.start)}"))
    suspects = list(dict.fromkeys((f.channel, f.sample, f.systematic) for f in weightiest))[:_MOST_VARIATIONS]
    return ValidationResult(
        findings=tuple(sorted(findings, key=lambda finding: (CODES.index(finding.code), -finding.weight))),
        variations=tuple(checks[channel].varied(sample, systematic) for channel, sample, systematic in suspects),
        warnings=tuple(notices),
    )


def _bin_errors(model: Model, likelihood: Likelihood) -> dict[str, Floats]:
    """By channel, the error that each bin's prediction has from its own parameters."""
    templates = likelihood.templates
    assert templates is not None
    measurements, coefficients = model.measurements(), templates.local_coefficients(likelihood.start)
    widths = np.array([measurements[name][1] for name in likelihood.names[likelihood.outer :]])
    variances = np.bincount(templates.local_bins, (coefficients * widths) ** 2, templates.edges[-1])
    return templates.by_channel(np.sqrt(variances))


def _sides(sample: Sample, variation: NormSys | HistoSys) -> tuple[Floats, Floats]:
    """The sample's histogram at -1 and at +1."""
    nominal = sample.nominal
    if isinstance(variation, NormSys):
        return variation.down * nominal, variation.up * nominal
    given = [side.values.reshape(-1) for side in (variation.down, variation.up) if side is not None]
    return (
        2 * nominal - given[0] if variation.down is None else given[0],
        2 * nominal - given[0] if variation.up is None else given[-1],
    )


class _Checks:
    """The checks of one template channel. `yields` has each sample's histogram at the start values."""

    def __init__(self, channel: TemplateChannel, yields: Mapping[str, Floats], masked: bool, large: float) -> None:
        self.channel, self.yields, self.masked, self.large = channel, yields, masked, large
        self.total = np.sum(list(yields.values()), axis=0)
        self.scales = {
            sample.name: abs(yields[sample.name]).sum() / (abs(sample.nominal).sum() or 1) or 1.0
            for sample in channel.samples
        }
        self.gross = np.sum([self.scales[sample.name] * abs(sample.nominal) for sample in channel.samples], axis=0)

    def all(self, signals: set[str], errors: Floats, mc_error: float) -> Iterator[Finding]:
        yield from self._bins(signals, errors, mc_error)
        if self.channel.data.outside and not self.masked:
            yield self._finding(
                "overflow", f"{self.channel.data.outside:g} observed events outside the bins are dropped"
            )
        for sample in self.channel.samples:
            yield from self._sample(sample)
            for variation in sample.systematics:
                if isinstance(variation, NormSys | HistoSys):
                    yield from self._variation(sample, variation)

    def varied(self, name: str, systematic: str) -> VariedSample:
        """A sample's variation, with the shape and normalisation of that name together, as the fit sees them."""
        channel = self.channel
        sample = next(sample for sample in channel.samples if sample.name == name)
        sides, factors = np.array([sample.nominal] * 2), np.ones((2, 1))
        for variation in sample.systematics:
            if isinstance(variation, HistoSys) and variation.name == systematic:
                sides = np.array(_sides(sample, variation))
            elif isinstance(variation, NormSys) and variation.name == systematic:
                factors = np.array([[variation.down], [variation.up]])
        errors, (down, up) = np.sqrt(_variances(sample)), sides * factors
        shape, axes = channel.data.values.shape, channel.axes or ()
        return VariedSample(channel.name, name, systematic, shape, axes, sample.nominal, errors, down, up)

    def _bins(self, signals: set[str], errors: Floats, mc_error: float) -> Iterator[Finding]:
        samples, total, empty = self.channel.samples, self.total, self.gross == 0
        seen = (self.channel.counts > 0) & (not self.masked)
        background = sum((self.yields[s.name] for s in samples if s.name not in signals), 0 * total)
        signal = sum((abs(s.nominal) for s in samples if s.name in signals), 0 * total)
        errors = np.maximum(errors, np.sqrt(sum(self.scales[s.name] ** 2 * _variances(s) for s in samples)))
        for code, bins, message in (
            ("impossible_bin", empty & seen, "events are observed but none predicted"),
            ("empty_bin", empty & ~seen, "nothing is predicted"),
            ("negative_total", total < 0, "the prediction is negative"),
            ("signal_without_background", (signal > 0) & (background <= 0), "there is signal but no background"),
        ):
            if bins.any():
                yield self._finding(code, message, bins)
        relative = np.divide(errors, total, out=np.zeros(len(total)), where=total > 0)
        if (poor := relative > mc_error).any():
            message = f"the error reaches {percent(round(relative.max(), 2))} of the prediction"
            yield self._finding("poor_mc_statistics", message, poor, weight=float(relative.max()))

    def _sample(self, sample: Sample) -> Iterator[Finding]:
        nominal, outside = sample.nominal, sample.histogram.outside
        if not nominal.any():
            yield self._finding("empty_sample", "every bin is empty", sample=sample.name, weight=0.0)
        if (negative := nominal < 0).any():
            weight = self._weight(sample, nominal * negative)
            yield self._finding(
                "negative_yield", f"the yield falls to {nominal.min():.3g}", negative, sample.name, weight=weight
            )
        if outside:
            weight = self.scales[sample.name] * abs(outside) / (self.gross.sum() or 1)
            message = f"{outside:.3g} events outside the bins are dropped"
            yield self._finding("overflow", message, sample=sample.name, weight=weight)

    def _variation(self, sample: Sample, variation: NormSys | HistoSys) -> Iterator[Finding]:
        nominal, (down, up) = sample.nominal, _sides(sample, variation)
        is_shape, size, changes = isinstance(variation, HistoSys), abs(nominal), np.array([down, up]) - nominal
        reach, moves = abs(changes).max(axis=0), np.array([(abs(side) > _SAME * size).any() for side in changes])

        def found(code: str, message: str, bins: Mask | None = None, stake: Floats = reach) -> Finding:
            weight = self._weight(sample, stake if bins is None else stake * bins)
            kind = "shape" if is_shape else "normalisation"
            return self._finding(
                code, f"{kind}: {message}", bins if is_shape else None, sample.name, variation.name, weight
            )

        if not moves.any():
            if nominal.any():
                yield found("no_effect", "both variations equal the nominal")
            return
        if nominal.any() and not (down.any() and up.any()):
            yield found("empty_variation", f"the {'up' if down.any() else 'down'} variation is empty")
        elif (large := (reach > self.large * size) & (size > 0)).any():
            most = (reach[large] / size[large]).max()
            yield found("large_variation", f"the yield changes by up to {percent(round(most, 2))}", large)
        if (negative := (np.minimum(down, up) < 0) & (nominal >= 0)).any():
            yield found(
                "negative_variation", f"the yield falls to {np.minimum(down, up)[negative].min():.3g}", negative
            )
        if variation.down is None or variation.up is None:
            yield found("one_sided", "only one side is given, and the other mirrors it")
        elif not moves.all():
            yield found("one_sided", f"the {'up' if moves[0] else 'down'} variation equals the nominal")
        elif (abs(up - down) <= _SAME * size).all():
            yield found("identical_variations", "up and down are the same")
        elif (alike := (changes[0] * changes[1] > 0) & (abs(changes).min(axis=0) > _NOTICEABLE * size)).any():
            yield found("same_sign", "up and down move the yield the same way", alike, abs(changes).min(axis=0))

    def _weight(self, sample: Sample, stake: Floats) -> float:
        scaled = self.scales[sample.name] * abs(stake)
        return float(np.divide(scaled, self.gross, out=1.0 * (scaled > 0), where=self.gross > 0).max())

    def _finding(
        self,
        code: str,
        message: str,
        bins: Mask | None = None,
        sample: str = "",
        systematic: str = "",
        weight: float = 1,
    ) -> Finding:
        indices = () if bins is None else tuple(np.flatnonzero(bins).tolist())
        if indices:
            shape, more = self.channel.data.values.shape, len(indices) - _MOST_BINS_NAMED
            names = ", ".join(bin_name(index, shape).removeprefix("bin ") for index in indices[:_MOST_BINS_NAMED])
            message += f" in bin{'s' * (len(indices) > 1)} {names}" + f" and {more} more" * (more > 0)
        return Finding(code, self.channel.name, sample, systematic, indices, message, float(weight))


def _variances(sample: Sample) -> Floats:
    return np.zeros(sample.nominal.size) if sample.histogram.variances is None else sample.histogram.variances.ravel()
