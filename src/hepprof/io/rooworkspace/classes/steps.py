"""Functions that are constant within bins: their edges, their contents, and their values as formulas."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from hepprof.arrays import Floats
from hepprof.errors import InputError
from hepprof.formula.functions import exp, log, maximum, where
from hepprof.formula.interpolation import shift, smooth_sign
from hepprof.formula.nodes import Constant, Formula, as_formula, constant_value
from hepprof.io.rooworkspace.classes.horizontal import CLOSEST, MAX_PIECES, QUANTILES, Sliding
from hepprof.io.rooworkspace.graph import VARIABLE, Binning, Data, Node
from hepprof.io.rooworkspace.scope import Members, folded
from hepprof.model.shapes.custom import Formula as Joint
from hepprof.model.shapes.density import total
from hepprof.model.shapes.tables import tabulated, zero_beyond

FLOOR = 1e-9  # Combine's, on the density of a template
HISTOGRAMS = {"RooHistFunc": "_depList", "RooHistPdf": "_pdfObsList"}
PARAMETRIC = ("RooParametricHist", "RooParametricHist2D")
_FLOATING = "floating mass of a CMSHistFunc"
OF_FORMULAS = (*PARAMETRIC, "ParamHistFunc", "RooParamHistFunc", "CMSInterferenceFunc", "RooMorphingPdf", _FLOATING)
FAST_HISTOGRAMS = {"FastHistoFunc_t": [""], "FastHisto2DFunc_t": ["X", "Y"], "FastHisto3DFunc_t": ["X", "Y", "Z"]}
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
        return None if node["_intOrder"] else histogram_axes(node)
    if node.kind == "RooBinWidthFunction":
        return histogram_axes(node["_histFunc"])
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
    if node.kind == "RooMorphingPdf":  # its variable numbers the bins
        return [(node["x_"], Binning(0, node["target_axis_"]["fNbins"], node["target_axis_"]["fNbins"]).edges)]
    if node.kind == _FLOATING:
        return axes_of(node["function"])
    if node.kind == "RooTH1DPdf":
        return None if node["interpolate"] else [(node["x"], axis_edges(node["hist"]["fXaxis"]))]
    if names := FAST_HISTOGRAMS.get(node.kind.partition("<")[0]):
        return [(x, node["tpl"][f"axis{name}_"]["binEdges_"]) for x, name in zip(node["obsList"], names, strict=True)]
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


def axis_edges(axis: Mapping[str, Any]) -> Floats:
    """The edges of a TAxis."""
    return Binning(axis["fXmin"], axis["fXmax"], axis["fXbins"] if len(axis["fXbins"]) else axis["fNbins"]).edges


def _active_edges(template: Mapping[str, Any]) -> Floats:
    """Combine pads the templates of all channels to one length."""
    edges: Floats = template["binEdges_"]
    return edges[: template.get("size_", len(edges)) + 1]


def histogram_axes(node: Node) -> Axes:
    histogram: Data = node["_dataHist"]
    arguments = node[HISTOGRAMS[node.kind]]
    by_name = {own.name: x for own, x in zip(node.get("_histObsList") or arguments, arguments, strict=True)}
    if len(histogram.binnings) != len(by_name):
        raise InputError("a histogram with a category as an axis is not supported")
    return [(by_name[name], binning.edges) for name, binning in histogram.binnings.items()]


def volumes(axes: Sequence[tuple[Any, Floats]]) -> Floats:
    result = np.ones(1)
    for _, edges in axes:
        result = (result[:, None] * (edges[1:] - edges[:-1])).ravel()
    return result


def fixed_heights(node: Node) -> Floats | None:
    """The value in each bin of a step function that has no parameters."""
    if node.kind == "RooHistFunc":
        return np.asarray(node["_dataHist"].weights)
    if node.kind == "RooHistPdf":
        return np.asarray(node["_dataHist"].weights.clip(0) / (1 if node.get("_unitNorm") else _volumes_of(node)))
    if node.kind == "RooBinWidthFunction":
        return _volumes_of(node["_histFunc"]) ** (-1 if node["_divideByBinWidth"] else 1)
    if node.kind == "RooTH1DPdf":
        return np.asarray(node["hist"]["fArray"][1:-1].clip(0))
    if node.kind.partition("<")[0] in FAST_HISTOGRAMS:
        return np.asarray(node["tpl"]["values_"])
    return np.ones(1) if node.kind == "RooUniform" else None


def _volumes_of(histogram: Node) -> Floats:
    return volumes(histogram_axes(histogram))


def morphed(node: Node, value: Callable[[Node], Formula]) -> Morphed:
    """`value` lowers a mass that it morphs in."""
    axes = axes_of(node) or _plane_axes(node)
    size = volumes(axes).size
    if node.kind == "CMSHistFunc":
        is_log, errors = node["vtype_"] == 1, node["binerrors_"]["values_"][:size]
        (external,) = node.get("external_morph_") or [None]
        masses = [constant_value(folded(value(mass))) for mass in node.get("hmorphs_", ())]
        if None in masses:
            if external is not None:
                raise InputError("it has an external morph, so its mass must be constant, as with mass=")
            return Morphed(
                axes, np.ones(size), [], 1, False, False, errors, Node(node.name, _FLOATING, {"function": node})
            )
        nominal, *varied = _templates_at(node, *masses)
        variations = list(zip(node["vmorphs_"], varied[1::2], varied[::2], strict=True))
        return Morphed(axes, nominal, variations, node["vsmooth_par_"], is_log, is_log, errors, external)
    nominal, is_log = node["_cacheNominal"]["values_"][:size], node["_smoothAlgo"] < 0
    pairs = zip(node["_coefList"], node["_morphs"], strict=True)
    variations = [(x, *_sides(nominal, morph["sum"], morph["diff"], is_log)) for x, morph in pairs]
    return Morphed(axes, nominal, variations, node["_smoothRegion"], is_log, True)


def _stored_templates(node: Node) -> list[list[Floats]]:
    """The nominal, and down and up for each variation, each at every stored mass."""
    size, count = len(_active_edges(node["cache_"])) - 1, 1 + 2 * len(node["vmorphs_"])
    return [[template["values_"][:size] for template in node["storage_"][k::count]] for k in range(count)]


def _sliding(node: Node) -> Sliding:
    return Sliding(_active_edges(node["cache_"]), node["hpoints_"][0], node["htype_"], node.get("mtype_", 0))


def _templates_at(node: Node, mass: float | None = None) -> list[Floats]:
    """The stored templates at a mass, in the channel's bins."""
    edges, count = _active_edges(node["cache_"]), 1 + 2 * len(node["vmorphs_"])
    stored = [own[0] if mass is None else _sliding(node).at(own, mass) for own in _stored_templates(node)]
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
    return height_at([(m.scope.argument(x), edges) for x, edges in axes], heights)


def height_at(axes: Sequence[tuple[Formula, Floats]], heights: Floats) -> Formula:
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


def morphed_value(m: Members) -> Formula:
    given, argument = morphed(m.source, m.scope.value), m.scope.argument
    if given.external is not None:
        if given.external.kind == _FLOATING:
            return argument(given.external)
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
        return height_at(axes, np.log(ratio) if logarithmic else side - nominal)

    changes = total(shift(x, change(up), change(down), width) for x, up, down, width in variations)
    value = height_at(axes, nominal) * exp(changes) if logarithmic else height_at(axes, nominal) + changes
    return maximum(value, height_at(axes, np.full(nominal.size, FLOOR)))


def varied(
    templates: Sequence[Formula], parameters: Sequence[Formula], width: float, logarithmic: bool, up_first: bool = True
) -> Formula:
    """`morphing` for heights that are formulas: the nominal, and both sides of each variation. It has no floor."""
    nominal, *sides = templates
    changes = [where((nominal > 0) & (s > 0), log(s / nominal), 0) if logarithmic else s - nominal for s in sides]
    pairs = zip(parameters, changes[not up_first :: 2], changes[up_first::2], strict=True)
    change = total(shift(x, up, down, width) for x, up, down in pairs)
    return nominal * exp(change) if logarithmic else nominal + change


def _rebinned(contents: Sequence[Formula], targets: Floats, size: int) -> list[Formula]:
    result = [as_formula(0)] * size
    for content, target in zip(contents, targets.astype(int).tolist(), strict=True):
        if not 0 <= target < size:
            raise InputError("some of its fine bins lie outside the channel's")
        result[target] += content
    return result


def _floating_heights(m: Members) -> list[Formula]:
    """The bins of a CMSHistFunc whose mass floats."""
    sliding, stored, is_log = _sliding(m.source), _stored_templates(m.source), m.vtype_ == 1
    widths, parameters = np.diff(sliding.edges).tolist(), m.vmorphs_
    moved = [sliding.along(templates, m.hmorphs_[0], MAX_PIECES // len(stored)) for templates in stored]
    heights = [varied(own, parameters, m.vsmooth_par_, is_log, up_first=False) for own in zip(*moved, strict=True)]
    if is_log and parameters:
        scale = total(map(mul, moved[0], widths)) / maximum(total(map(mul, heights, widths)), FLOOR)
        heights = [height * scale for height in heights]
    heights = [maximum(height, FLOOR) for height in heights]
    if not m.optional("rebin_"):
        return heights
    sizes = volumes(axes_of(m.source) or ())
    contents = _rebinned(list(map(mul, heights, widths)), m.rebin_scheme_, len(sizes))
    return list(map(mul, contents, (1 / sizes).tolist()))


def _morphing_pdf_heights(m: Members) -> list[Formula]:
    """A RooMorphingPdf varies its templates first, and then moves them. So it can move only those that are fixed."""
    node, order = m.source, np.argsort(m.masses_)
    edges, mass = axis_edges(node["morph_axis_"]), folded(m.mh_)
    sliding = Sliding(edges, m.masses_[order], QUANTILES if m.can_morph_ else CLOSEST, fills_gaps_early=True)

    def shares(index: int) -> list[Formula]:
        given = morphed(node["pdfs_"][index], m.scope.value)
        variations = [(m.scope.argument(x), up, down, given.width) for x, up, down in given.variations]
        parameters, sides = [x for x, *_ in variations], [side for _, *both, _ in variations for side in both]
        rows = np.array([given.nominal, *sides]).T.tolist()
        found = (varied(list(map(as_formula, row)), parameters, given.width, given.logarithmic) for row in rows)
        contents = [folded(maximum(content, FLOOR)) for content in found]
        whole = 1 / total(contents)
        return [content * whole for content in contents]

    if (at := constant_value(mass)) is not None and (only := sliding.only_point(at)) is not None:
        contents = shares(order[only])
    else:
        fixed = [[constant_value(share) for share in shares(index)] for index in order]
        if any(None in row for row in fixed):
            raise InputError("its templates have free variations, so its mass must be one of theirs, as with mass=")
        templates = list(np.array(fixed) / np.diff(edges))
        heights = sliding.along(templates, mass) if at is None else map(as_formula, sliding.at(templates, at).tolist())
        contents = list(map(mul, heights, np.diff(edges).tolist()))
    return [folded(maximum(own, FLOOR)) for own in _rebinned(contents, m.rebin_, volumes(axes_of(node) or ()).size)]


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
    if node.kind == _FLOATING:
        return _floating_heights(Members(m.scope, node["function"]))
    if node.kind == "RooMorphingPdf":
        return _morphing_pdf_heights(m)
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
