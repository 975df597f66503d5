"""The definitions of all classes, by name; see `Classes`."""

from hepprof.io.rooworkspace.classes import (
    categories,
    combine,
    composites,
    decays,
    dibosons,
    four_leptons,
    functions,
    histograms,
    moments,
    ranges,
    roofit,
    scalings,
    splines,
)

_OF_ROOFIT = (roofit, functions, histograms, splines, categories, decays, moments)
VALUES = {
    kind: value
    for module in (*_OF_ROOFIT, combine, four_leptons, dibosons, scalings)
    for kind, value in module.VALUES.items()
}
SHAPES = {
    kind: shape
    for module in (roofit, histograms, composites, decays, moments, ranges, combine, four_leptons)
    for kind, shape in module.SHAPES.items()
}
