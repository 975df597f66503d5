"""The yields that template channels expect, with their uncertainties, before or after a fit."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from hepprof.arrays import Floats
from hepprof.blas import single_threaded
from hepprof.errors import ModelError, check_choice
from hepprof.inference.fits.fit import FitResult
from hepprof.inference.prior import prior_covariance
from hepprof.inference.result import Notice, Result
from hepprof.inference.yields.derivatives import yield_derivatives
from hepprof.likelihood.likelihood import Likelihood, likelihood_of
from hepprof.minimize.covariance import Covariance
from hepprof.minimize.local.rows import KINK
from hepprof.model.blinding import hidden_bins, predicting_all
from hepprof.model.checks import tuple_of
from hepprof.model.hidden import depends_on_shifted
from hepprof.model.histograms import Axis
from hepprof.model.model import Model
from hepprof.model.parameters import parameters_in
from hepprof.model.templates.channel import TemplateChannel
from hepprof.model.templates.modifiers import BinFactors
from hepprof.tables import Table, listing, number, with_pdg_error


@dataclass(frozen=True, eq=False)
class ChannelPrediction:
    """The expected yields of one template channel. Arrays are flat over its bins.

    Attributes:
        masked: Whether fits leave the channel out.
        shape: The shape of its histograms.
        axes: Their axes; empty for plain arrays.
        data: The observed counts; NaN where blind.
        samples: Each sample's yields, by name.
        total: The sum of the samples.
        errors: The uncertainty of `total` in each bin.
        total_error: The uncertainty of the sum over all bins.
        sample_errors: The uncertainty of each sample's sum over all bins.
        background_error: The uncertainty of the sum of all samples but the signals; NaN in results of version 0.1.0.
    """

    masked: bool
    shape: tuple[int, ...]
    axes: tuple[Axis, ...]
    data: Floats
    samples: dict[str, Floats]
    total: Floats
    errors: Floats
    total_error: float
    sample_errors: dict[str, float]
    background_error: float = math.nan


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(Result):
    """The expected yields of all template channels.

    Attributes:
        post_fit: Whether values and errors come from a fit.
        channels: Each channel's yields, by name.
        signals: The samples that the parameter of interest scales.
        by_size: The samples from the smallest at the start values, so that a fit does not reorder a stack.
        asimov: Whether the data are Asimov data.
    """

    post_fit: bool
    channels: dict[str, ChannelPrediction]
    signals: tuple[str, ...]
    by_size: tuple[str, ...] = ()
    asimov: bool = False

    def table(self, labels: Mapping[str, str] | None = None) -> Table:
        """The yields, with a column for each channel, rounded by the rule of the Particle Data Group.

        Args:
            labels: What to show for the names of samples and channels.
        """
        shown, channels = dict(labels or {}), self.channels.values()
        names = dict.fromkeys(name for channel in channels for name in channel.samples)
        backgrounds = [name for name in names if name not in self.signals]

        def row(name: str) -> list[str]:
            cells = (
                with_pdg_error(c.samples[name].sum(), c.sample_errors[name]) if name in c.samples else "-"
                for c in channels
            )
            return [shown.get(name, name), *cells]

        rows = list(map(row, backgrounds))
        if self.signals and len(backgrounds) > 1:
            sums = (sum(c.samples[name].sum() for name in backgrounds if name in c.samples) for c in channels)
            rows.append(["total background", *map(with_pdg_error, sums, (c.background_error for c in channels))])
        rows += map(row, self.signals)
        rows.append(["total", *(with_pdg_error(c.total.sum(), c.total_error) for c in channels)])
        rows.append(["Asimov data" if self.asimov else "data", *(_observed(float(c.data.sum())) for c in channels)])
        header = [shown.get(name, name) + " (masked)" * channel.masked for name, channel in self.channels.items()]
        return self._table(f"{'Post' if self.post_fit else 'Pre'}-fit yields", ["sample", *header], rows)


def _observed(count: float) -> str:
    return "blind" if math.isnan(count) else f"{count:.0f}" if count % 1 == 0 else number(count, 6)


@single_threaded
def predict(
    model: Model, values: Mapping[str, float] | FitResult | None = None, *, blind: bool | Sequence[str] | None = None
) -> Prediction:
    """Predict the yields of every template channel, masked ones too, with errors propagated to first order.

    Args:
        model: The model.
        values: A fit, whose covariance gives the errors; or parameter values by name, with errors from the
            constraints. By default the start values.
        blind: The channels whose data are left out: by default the masked ones, with true all, and with false none.
            What `hp.blind` has hidden stays hidden.

    Returns:
        The yields and their errors, by channel and sample.

    Examples:
        >>> top = hp.Sample("top", [100, 25], variances=[16, 4])
        >>> model = hp.Model([hp.TemplateChannel("sr", [104, 22], [top])])
        >>> hp.predict(model).channels["sr"].errors.round(2).tolist()
        [4.0, 2.0]
    """
    whole = model.derived(predicting_all) if isinstance(model, Model) else model
    likelihood = likelihood_of(whole)
    if likelihood.templates is None:
        raise ModelError("the model has no template channel to predict; hp.project shows channels of shapes")
    hidden = _blind_channels(model, blind)
    x, covariances, warnings = _state(whole, likelihood, values)
    channels = [channel for channel in model.channels.values() if isinstance(channel, TemplateChannel)]
    if withheld := [channel.name for channel in channels if depends_on_shifted(channel)]:
        message = f"the yields of {listing(withheld)} are withheld, since they would give a hidden parameter away"
        if not (channels := [channel for channel in channels if channel.name not in withheld]):
            raise ModelError(message)
        warnings += (Notice("withheld", message),)
    yields, at_start = map(likelihood.templates.sample_yields, (x, likelihood.start))
    signals = tuple(dict.fromkeys(name for channel in channels for name in signal_samples(channel, model.pois)))
    slopes = _slopes(likelihood, x, [[name not in signals for name in samples] for samples in yields.values()])
    variances = sum(c.propagated(_by_names(slopes, likelihood, c.names)) for c in covariances)
    errors = np.sqrt(np.maximum(variances, 0))
    sum_count = 2 * len(yields) + sum(map(len, yields.values()))
    in_bins, of_sums = likelihood.templates.by_channel(errors[:-sum_count]), iter(errors[-sum_count:].tolist())
    of_samples = {name: {sample: next(of_sums) for sample in samples} for name, samples in yields.items()}
    of_channels = {name: next(of_sums) for name in yields}
    of_backgrounds = dict(zip(yields, of_sums, strict=True))
    return Prediction(
        post_fit=isinstance(values, FitResult),
        channels={
            channel.name: ChannelPrediction(
                masked=channel.name in model.masked,
                shape=channel.data.values.shape,
                axes=channel.axes or (),
                data=np.where(hidden_bins(channel) | (channel.name in hidden), math.nan, channel.counts),
                samples=yields[channel.name],
                total=np.sum(list(yields[channel.name].values()), axis=0),
                errors=in_bins[channel.name],
                total_error=of_channels[channel.name],
                background_error=of_backgrounds[channel.name],
                sample_errors=of_samples[channel.name],
            )
            for channel in channels
        },
        signals=signals,
        asimov=model.is_asimov,
        by_size=_by_size([at_start[channel.name] for channel in channels]),
        warnings=warnings,
    )


def signal_samples(channel: TemplateChannel, pois: Collection[str] | str | None) -> Iterator[str]:
    """The names of the samples that the parameter of interest scales."""
    pois = [pois] if isinstance(pois, str) else pois or ()
    for sample in channel.samples:
        per_bin = [f for item in sample.systematics if isinstance(item, BinFactors) for f in item.parameters]
        if any(p.name in pois for p in parameters_in([sample.scale, *(f for f in per_bin if f is not None)])):
            yield sample.name


def _by_size(channels: Sequence[Mapping[str, Floats]]) -> tuple[str, ...]:
    shares: dict[str, float] = {}
    for samples in channels:
        total = sum(abs(yields).sum() for yields in samples.values()) or 1
        for name, yields in samples.items():
            shares[name] = shares.get(name, 0.0) + abs(yields).sum() / total
    return tuple(sorted(shares, key=lambda name: shares[name]))


def _blind_channels(model: Model, blind: bool | Sequence[str] | None) -> set[str]:
    if blind is None:
        return set(model.masked)
    if isinstance(blind, bool):
        return set(model.channels if blind else ())
    names = (blind,) if isinstance(blind, str) else tuple_of(blind, str, "the blind channels")
    for name in names:
        check_choice("channel", name, model.channels)
    return set(names)


def _state(
    model: Model, likelihood: Likelihood, values: Mapping[str, float] | FitResult | None
) -> tuple[Floats, list[Covariance], tuple[Notice, ...]]:
    """The parameter values, and the independent parts of their covariance."""
    if not isinstance(values, FitResult):
        return likelihood.vector(values), [prior_covariance(model, model.parameters)], ()
    fitted = {name: value for name, value in values.values.items() if name in model.parameters}
    if not fitted:
        raise ModelError("the fit has no parameter in common with the model; it belongs to another one")
    covariances, warnings = [values.covariance], values.warnings
    if others := [name for name in model.parameters if name not in fitted]:
        covariances.append(prior_covariance(model, set(others)))
        warnings += (Notice("not_fitted", f"pre-fit values and errors are used for {listing(others)}, not in the fit"),)
    return likelihood.vector(fitted), covariances, warnings


def _slopes(likelihood: Likelihood, x: Floats, are_backgrounds: list[list[bool]]) -> csr_array:
    """The derivatives of each bin, then of each sample's sum, then of each channel's sum and of its background."""
    templates = likelihood.templates
    assert templates is not None

    def at(point: Floats) -> csr_array:
        bins, sums = (yield_derivatives(templates, point, by) for by in (templates.cells.bin, templates.cells.sample))
        channel_of = np.repeat(np.arange(len(are_backgrounds)), list(map(len, are_backgrounds)))
        adding = csr_array((np.ones(len(channel_of)), (channel_of, np.arange(len(channel_of)))))
        backgrounds = csr_array(adding.multiply(np.concatenate(are_backgrounds)))
        return csr_array(vstack([bins, sums, adding @ sums, backgrounds @ sums], format="csr"))

    at_kink = np.zeros(len(x), dtype=bool)
    at_kink[templates.kinked] = abs(x[templates.kinked]) <= KINK
    if not at_kink.any():
        return at(x)
    return csr_array((at(np.where(at_kink, KINK, x)) + at(np.where(at_kink, -KINK, x))) / 2)


def _by_names(slopes: csr_array, likelihood: Likelihood, names: Sequence[str]) -> csr_array:
    """The columns of these parameters; zero for one that the model does not have."""
    pairs = [(likelihood.position[name], index) for index, name in enumerate(names) if name in likelihood.position]
    rows, columns = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    selection = csr_array((np.ones(len(pairs)), (rows, columns)), shape=(len(likelihood.names), len(names)))
    return csr_array(slopes @ selection)
