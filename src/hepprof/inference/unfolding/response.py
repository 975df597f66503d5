"""A response matrix as samples, one for each generator-level bin."""

from collections.abc import Mapping, Sequence

from hepprof.errors import ModelError
from hepprof.model.checks import checked_name, dict_of, tuple_of
from hepprof.model.histograms import Histogram, HistogramLike, as_histogram
from hepprof.model.parameters import Parameter
from hepprof.model.templates.modifiers import HistoSys, Modifier
from hepprof.model.templates.samples import Sample


def response_samples(
    response: HistogramLike,
    name: str = "r",
    *,
    variations: Mapping[str, tuple[HistogramLike, HistogramLike]] | None = None,
    systematics: Sequence[Modifier] = (),
) -> list[Sample]:
    """Turn a response matrix into a sample for each generator-level bin, with a free strength of its own.

    Args:
        response: The expected events by (reconstructed bin, generator-level bin). A histogram's variances become
            MC statistics. Events generated outside the measured range belong in a sample of their own.
        name: The strengths are named NAME0, NAME1 and so on, and the samples NAME0_events. Channels that use one
            name share the strengths.
        variations: By systematic, the (down, up) variations of the whole matrix.
        systematics: Further modifiers for every sample, such as the luminosity's.

    Returns:
        The samples, in the order of the generator-level bins. Each one's `scale` is its strength, which starts at 1.

    Examples:
        >>> [sample.name for sample in hp.response_samples([[80, 10], [20, 40]])]
        ['r0_events', 'r1_events']
    """
    nominal, varied = _matrix(response, "the response matrix", None), {}
    for systematic, pair in dict_of(variations, "variations").items():
        if len(sides := tuple_of(pair, object, f"the variations of {systematic!r}")) != 2:
            raise ModelError(f"the variations of {systematic!r} must be a pair of matrices, (down, up)")
        varied[systematic] = [_matrix(side, f"a variation of {systematic!r}", nominal).values for side in sides]
    samples = []
    for column in range(nominal.values.shape[1]):
        strength = Parameter(f"{checked_name(name, 'strength')}{column}", 1.0)
        variances = None if nominal.variances is None else nominal.variances[:, column].copy()
        histogram = Histogram(nominal.values[:, column].copy(), variances, nominal.axes and nominal.axes[:1])
        shapes = [HistoSys(key, up=up[:, column], down=down[:, column]) for key, (down, up) in varied.items()]
        samples.append(
            Sample(f"{strength.name}_events", histogram, scale=strength, systematics=[*shapes, *systematics])
        )
    return samples


def _matrix(given: HistogramLike, what: str, like: Histogram | None) -> Histogram:
    histogram = as_histogram(given, what)
    if histogram.values.ndim != 2 or (like is not None and histogram.values.shape != like.values.shape):
        wanted = "two axes, (reconstructed, generated)" if like is None else f"the shape {like.values.shape}"
        raise ModelError(f"{what} must have {wanted}, not the shape {histogram.values.shape}")
    return histogram
