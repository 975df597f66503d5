"""The definitions of all classes, by name; see `Classes`."""

from hepprof.io.rooworkspace.classes import (
    categories,
    combine,
    composites,
    decays,
    dibosons,
    functions,
    moments,
    roofit,
    scalings,
)

VALUES = {
    kind: value
    for module in (roofit, functions, categories, decays, combine, dibosons, scalings)
    for kind, value in module.VALUES.items()
}
SHAPES = {
    kind: shape for module in (roofit, composites, decays, moments, combine) for kind, shape in module.SHAPES.items()
}
