"""Functions that are constant within bins: their edges, their contents, and their values as formulas."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import exp, maximum
from hepprof.formula.interpolation import shift, smooth_sign
from hepprof.formula.nodes import Constant, Formula, as_formula, constant_value
from hepprof.io.rooworkspace.classes.horizontal import between_points
from hepprof.io.rooworkspace.graph import VARIABLE, Data, Node
from hepprof.io.rooworkspace.scope import Members, folded
from hepprof.model.observables import Observable
from hepprof.model.shapes import Shape
from hepprof.model.shapes.custom import Formula as Joint
from hepprof.model.shapes.density import total
from hepprof.model.shapes.tables import interpolating, stencils, tabulated, zero_beyond
from hepprof.model.shapes.tabulated import Piecewise

FLOOR = 1e-9  # Combine's, on the density of a template
HISTOGRAMS = {"RooHistFunc": "_depList", "RooHistPdf": "_pdfObsList"}
PARAMETRIC = ("RooParametricHist", "RooParametricHist2D")
OF_FORMULAS = (*PARAMETRIC, "ParamHistFunc", "RooParamHistFunc", "CMSInterferenceFunc")
MORPHED = ("FastVerticalInterpHistPdf2", "FastVerticalInterpHistPdf2D2", "CMSHistFunc")
SUMMED = ("CMSHistErrorPropagator", "CMSHistSum")
Axes = Sequence[tuple[Node, Floats]]  # what each axis is a function of, and its edges; the last runs fastest


class Morphed(NamedTuple):
    """A template of densities. `variations` are (coefficient, up, down), which join smoothly within ±`width`.

    An `external` step function multiplies the nominal alone.
    """

    axes: Axes
    nominal: Floats
    variations: Sequence[tuple[Node, Floats, Floats]]
    width: float
    logarithmic: bool
    keep_total: bool
    errors: Floats | None = None
    external: Node | None = None


def axes_of(node: Node) -> Axes | None:
    """The axes of a class that is a step function by itself."""
    if node.kind in HISTOGRAMS:
        return None if node["_intOrder"] else _histogram_axes(node)
    if node.kind == "RooBinWidthFunction":
        return _histogram_axes(node["_histFunc"])
    if node.kind == "ParamHistFunc":  # here the first axis runs fastest
        return [(x, x["binning"].edges) for x in reversed(node["_dataVars"])]
    if node.kind == "RooParametricHist":
        return [(node["x"], node["bins"])]
    if node.kind == "RooParametricHist2D":
        return [(node["y"], node["bins_y"]), (node["x"], node["bins_x"])]
    if node.kind == "RooParamHistFunc":
        by_name = {x.name: x for x in node["_x"]}
        return [(by_name[name], binning.edges) for name, binning in node["_dh"].binnings.items()]
    if node.kind == "CMSInterferenceFunc":
        return [(node["x_"], node["edges_"])]
    if node.kind == "RooUniform" and all(x.kind == VARIABLE for x in node["x"]):
        return [(x, np.array([x["binning"].low, x["binning"].high])) for x in node["x"]]
    if node.kind == "FastVerticalInterpHistPdf2D2":
        return None if node.get("_conditional") else _plane_axes(node)
    if node.kind == "FastVerticalInterpHistPdf2":
        return [(node["_x"], _active_edges(node["_cacheNominal"]))]
    if node.kind in ("CMSHistFunc", "CMSHistSum"):
        return [(node["x_"], _active_edges(node["rebin_cache_" if node.get("rebin_") else "cache_"]))]
    return axes_of(node["funcs_"][0]) if node.kind == "CMSHistErrorPropagator" else None


def _plane_axes(node: Node) -> Axes:
    return [(node[f"_{axis}"], node["_cacheNominal"][f"binEdges{axis.upper()}_"]) for axis in "xy"]


def _active_edges(template: Mapping[str, Any]) -> Floats:
    """Combine pads the templates of all channels to one length."""
    edges: Floats = template["binEdges_"]
    return edges[: template.get("size_", len(edges)) + 1]


def _histogram_axes(node: Node) -> Axes:
    histogram: Data = node["_dataHist"]
    arguments = node[HISTOGRAMS[node.kind]]
    by_name = {own.name: x for own, x in zip(node.get("_histObsList") or arguments, arguments, strict=True)}
    if len(histogram.binnings) != len(by_name):
        raise InputError("a histogram with a category as an axis is not supported")
    return [(by_name[name], binning.edges) for name, binning in histogram.binnings.items()]


def volumes(axes: Sequence[tuple[Any, Floats]]) -> Floats:
    result = np.ones(1)
    for _, edges in axes:
        result = np.outer(result, np.diff(edges)).ravel()
    return result


def fixed_heights(node: Node) -> Floats | None:
    """The value in each bin of a step function that has no parameters."""
    if node.kind == "RooHistFunc":
        return np.asarray(node["_dataHist"].weights)
    if node.kind == "RooHistPdf":
        return np.asarray(node["_dataHist"].weights.clip(0) / (1 if node.get("_unitNorm") else _volumes_of(node)))
    if node.kind == "RooBinWidthFunction":
        return _volumes_of(node["_histFunc"]) ** (-1 if node["_divideByBinWidth"] else 1)
    return np.ones(1) if node.kind == "RooUniform" else None


def _volumes_of(histogram: Node) -> Floats:
    return volumes(_histogram_axes(histogram))


def morphed(node: Node, value: Callable[[Node], Formula]) -> Morphed:
    """`value` lowers a mass that it morphs in."""
    axes = axes_of(node) or _plane_axes(node)
    size = volumes(axes).size
    if node.kind == "CMSHistFunc":
        nominal, *varied = _stored_templates(node, value)
        variations = list(zip(node["vmorphs_"], varied[1::2], varied[::2], strict=True))
        is_log, errors = node["vtype_"] == 1, node["binerrors_"]["values_"][:size]
        (external,) = node.get("external_morph_") or [None]
        return Morphed(axes, nominal, variations, node["vsmooth_par_"], is_log, is_log, errors, external)
    nominal, is_log = node["_cacheNominal"]["values_"][:size], node["_smoothAlgo"] < 0
    pairs = zip(node["_coefList"], node["_morphs"], strict=True)
    variations = [(x, *_sides(nominal, morph["sum"], morph["diff"], is_log)) for x, morph in pairs]
    return Morphed(axes, nominal, variations, node["_smoothRegion"], is_log, True)


def _stored_templates(node: Node, value: Callable[[Node], Formula]) -> list[Floats]:
    """The nominal, and down and up for each variation: at the mass, and in the channel's bins."""
    edges, count = _active_edges(node["cache_"]), 1 + 2 * len(node["vmorphs_"])
    stored = [template["values_"][: len(edges) - 1] for template in node["storage_"]]
    for mass in node.get("hmorphs_", ()):
        if (at := constant_value(folded(value(mass)))) is None:
            raise InputError(f"it morphs in {mass.name!r}, which must be constant for that, as with mass=")
        stored = [
            between_points(stored[k::count], node["hpoints_"][0], at, edges, node["htype_"]) for k in range(count)
        ]
    if not node.get("rebin_"):
        return stored
    if (node["vtype_"] == 1 and count > 1) or node.get("external_morph_"):
        raise InputError("rebinning is supported only with variations that add")
    widths, targets = np.diff(_active_edges(node["rebin_cache_"])), node["rebin_scheme_"].astype(int)
    return [np.bincount(targets, template * np.diff(edges), len(widths)) / widths for template in stored]


def summed(node: Node, value: Callable[[Node], Formula]) -> list[tuple[Node, Morphed]]:
    """The coefficient and template of each process in a channel with autoMCStats."""
    if node.kind == "CMSHistErrorPropagator":
        return list(zip(node["coeffs_"], (morphed(f, value) for f in node["funcs_"]), strict=True))
    externals = dict(zip(node.get("external_morph_indices_", ()), node.get("external_morphs_", ()), strict=True))
    axes, storage, processes = axes_of(node) or (), node["storage_"], []
    size, places = volumes(axes).size, node["vmorph_fields_"].astype(int).reshape(len(node["coeffpars_"]), -1)
    for index, coefficient in enumerate(node["coeffpars_"]):
        nominal, is_log = storage[int(node["process_fields_"][index])]["values_"][:size], node["vtype_"][index] == 1
        used = ((x, place) for x, place in zip(node["morphpars_"], places[index], strict=True) if place >= 0)
        variations = [(x, *_sides(nominal, storage[place], storage[place + 1], is_log)) for x, place in used]
        width, errors = node["vsmooth_par_"][index], node["binerrors_"][index]["values_"][:size]
        template = Morphed(axes, nominal, variations, width, bool(is_log), bool(is_log), errors, externals.get(index))
        processes.append((coefficient, template))
    return processes


def _sides(
    nominal: Floats, both: Mapping[str, Any], difference: Mapping[str, Any], is_log: bool
) -> tuple[Floats, Floats]:
    """The up and down templates, from the sum and the difference of their changes."""
    changes = ((both["values_"][: nominal.size] + sign * difference["values_"][: nominal.size]) / 2 for sign in (1, -1))
    up, down = (nominal * np.exp(change) if is_log else nominal + change for change in changes)
    return up, down


def lookup(m: Members, axes: Axes, heights: Floats) -> Formula:
    """The height of the bin that the axes' arguments lie in; 0 beyond the edges."""
    return _height([(m.scope.argument(x), edges) for x, edges in axes], heights)


def _height(axes: Sequence[tuple[Formula, Floats]], heights: Floats) -> Formula:
    if len(axes) == 1:
        return tabulated(axes[0][0], *zero_beyond(axes[0][1], heights[None]))
    padded = np.pad(heights.reshape([len(edges) - 1 for _, edges in axes]), 1)
    index = as_formula(0)
    for (x, edges), size in zip(axes, padded.shape, strict=True):
        knots = zero_beyond(edges, np.zeros((1, size - 2)))[0]
        index = index * size + tabulated(x, knots, np.arange(float(size))[None])
    return tabulated(index, np.arange(-0.5, padded.size, dtype=np.float64), padded.reshape(1, -1))


def pick(m: Members, axes: Axes, heights: Sequence[Formula]) -> Formula:
    """`lookup` for heights that are formulas."""
    size = math.prod(len(edges) - 1 for _, edges in axes)
    if len(heights) != size:
        raise InputError(f"it has {len(heights)} parameters for {size} bins")
    number = lookup(m, axes, np.arange(1.0, size + 1))
    if (known := constant_value(number)) is not None:
        return heights[int(known) - 1] if known else Constant(0)
    past = [number > index + 0.5 for index in range(size + 1)]
    return total(height * (low - high) for height, (low, high) in zip(heights, pairwise(past), strict=True))


def histogram_value(m: Members) -> Formula:
    node = m.source
    axes, heights = _histogram_axes(node), fixed_heights(node)
    assert heights is not None
    if not node["_intOrder"]:
        return lookup(m, axes, heights)
    if len(axes) > 2 or node.get("_cdfBoundaries"):
        raise InputError("only a histogram of one or two variables, without CDF boundaries, can be interpolated")
    placed, order = [(m.scope.argument(x), edges) for x, edges in axes], min(node["_intOrder"], 9)
    if len(axes) == 1:
        value = tabulated(placed[0][0], *zero_beyond(*interpolating(placed[0][1], heights, order)))
    else:
        value = _interpolated_plane(placed, heights, order)
    return maximum(value, 0) if node.is_pdf else value


def _interpolated_plane(axes: Sequence[tuple[Formula, Floats]], heights: Floats, order: int) -> Formula:
    """The sum over the neighbouring bins of their heights times a Lagrange polynomial along each axis."""
    grid, pieces, weights, bins = heights.reshape([len(edges) - 1 for _, edges in axes]), [], [], []
    for x, edges in axes:
        knots, points, own = stencils(edges, order)
        basis = np.linalg.inv((points - knots[:-1, None])[:, :, None] ** np.arange(order, -1, -1)).astype(float)
        weights.append([tabulated(x, *zero_beyond(knots, basis[:, :, k].T)) for k in range(order + 1)])
        pieces.append((x, knots))
        bins.append(own.T)
    return total(
        weights[0][i] * weights[1][j] * _height(pieces, grid[np.ix_(bins[0][i], bins[1][j])].ravel())
        for i, j in product(range(order + 1), repeat=2)
    )


def histogram_shape(m: Members) -> Shape | None:
    (argument, edges), *others = _histogram_axes(m.source)
    x, heights, order = m.scope.argument(argument), fixed_heights(m.source), m.source["_intOrder"]
    if others or order > 1 or heights is None or not isinstance(x, Observable):
        return None
    return Piecewise(x, *interpolating(edges, heights, order))


def morphed_value(m: Members) -> Formula:
    given, argument = morphed(m.source, m.scope.value), m.scope.argument
    if given.external is not None:
        raise InputError("an external morph is supported only in a channel of templates")
    variations = [(argument(coefficient), up, down, given.width) for coefficient, up, down in given.variations]
    value = morphing([(argument(x), edges) for x, edges in given.axes], given.nominal, variations, given.logarithmic)
    return in_each_slice(m, value)


def in_each_slice(m: Members, value: Formula) -> Formula:
    """A conditional template is a density of its other variables for each value of its first."""
    if not m.optional("_conditional"):
        return value
    return Joint(m.scope.observables_of(m.source, [m.source["_x"].name]), value).density().value


def morphing(
    axes: Sequence[tuple[Formula, Floats]],
    nominal: Floats,
    variations: Sequence[tuple[Formula, Floats, Floats, float]],
    logarithmic: bool,
) -> Formula:
    """The height of a template of Combine's, after each (parameter, up, down, width)."""

    def change(side: Floats) -> Formula:
        is_defined = (nominal > 0) & (side > 0)
        ratio = np.divide(side, nominal, out=np.ones(nominal.size), where=is_defined)
        return _height(axes, np.log(ratio) if logarithmic else side - nominal)

    changes = total(shift(x, change(up), change(down), width) for x, up, down, width in variations)
    value = _height(axes, nominal) * exp(changes) if logarithmic else _height(axes, nominal) + changes
    return maximum(value, _height(axes, np.full(nominal.size, FLOOR)))


def parametric_contents(m: Members) -> list[Formula]:
    """The content of each bin of a RooParametricHist. Each morph multiplies it."""
    contents: list[Formula] = m.pars
    result = list(contents)
    for k, x in enumerate(m._coeffList if m.optional("_hasMorphs") else ()):
        sign = smooth_sign(x, m._smoothRegion)
        for i, (content, odd, even) in enumerate(zip(contents, m._diffs, m._sums, strict=True)):
            result[i] = result[i] * (1 + 0.5 * x * (odd[k] + sign * even[k]) / content)
    return result


def formula_heights(m: Members) -> list[Formula]:
    """The value in each bin, for the classes `OF_FORMULAS`."""
    node = m.source
    if node.kind in PARAMETRIC:
        sizes = volumes(axes_of(node) or ()).tolist()
        return [content * (1 / size) for content, size in zip(parametric_contents(m), sizes, strict=True)]
    if node.kind == "RooParamHistFunc":
        sizes = node["_dh"].weights.tolist() if m._relParam else [1.0] * len(node["_p"])
        return [parameter * size for parameter, size in zip(m._p, sizes, strict=True)]
    if node.kind == "CMSInterferenceFunc":  # for each bin, the lower triangle of a quadratic form
        given = m.coefficients_
        terms = [a * b * (1 + (j < i)) for i, a in enumerate(given) for j, b in enumerate(given[: i + 1])]
        return [total(term * size for term, size in zip(terms, row.tolist(), strict=True)) for row in m.binscaling_]
    return list(m._paramSet)


def formula_value(m: Members) -> Formula:
    return pick(m, axes_of(m.source) or (), formula_heights(m))
