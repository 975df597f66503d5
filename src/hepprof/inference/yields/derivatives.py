"""The derivatives of template channels' yields, for propagating errors to them."""

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from hepprof.arrays import Floats, Indices
from hepprof.likelihood.evaluation import FISHER, Evaluation
from hepprof.likelihood.templates.evaluator import TemplateEvaluator
from hepprof.likelihood.templates.pieces import stacked
from hepprof.likelihood.templates.records import INDEX


def yield_derivatives(templates: TemplateEvaluator, x: Floats, groups: Indices) -> csr_array:
    """The derivatives by all parameters of sums of cells, such as bins or samples. `groups` gives each cell's sum."""
    contents, factors, slopes = templates.cell_yields(x)
    local, shape = templates.cells.local, (groups.max() + 1, len(templates.local_bins))
    by_outer, own = _by_outer(templates, x, groups, factors, shape[0]), local >= 0
    by_local = csr_array(((contents * slopes)[own], (groups[own], local[own])), shape=shape)
    variances = np.bincount(local[own], contents[own], shape[1]) * templates.layout.locals["root"]
    if variances.any():  # a cell's share of a pooled shift falls as the root of the pooled variance grows
        dilution = np.divide(x[templates.outer :], 2 * variances, out=np.zeros(shape[1]), where=variances > 0)
        by_outer -= (
            by_local @ diags_array(dilution) @ _by_outer(templates, x, local.clip(0), own.astype(np.float64), shape[1])
        )
    return csr_array(hstack([by_outer, by_local], format="csr"))


def _by_outer(templates: TemplateEvaluator, x: Floats, groups: Indices, factors: Floats, count: int) -> csr_array:
    """The kernel's Jacobian, on a layout that has each group for a bin and the local parameters as constants."""
    layout, outer = templates.layout, templates.outer
    blocks, cells = layout.blocks.copy(), layout.cells.copy()
    block = np.arange(len(blocks)).repeat(blocks["rows"]).repeat(layout.rows["cells"])
    pairs, column = np.unique(block * count + groups, return_inverse=True)
    blocks["bins"] = blocks["columns"] = np.bincount(pairs // count)
    blocks["bin"] = blocks["bins"].cumsum() - blocks["bins"]
    cells["column"], cells["unit"] = column - blocks["bin"][block], cells["unit"] * factors
    no_locals = np.zeros(len(pairs) + 1, dtype=INDEX)
    whole = templates.piece_of(
        layout._replace(blocks=blocks, cells=cells, first_local=no_locals, locals=layout.locals[:0])
    )
    point, pieces = Evaluation(x[:outer].copy(), x[:outer], outer, FISHER, None), list(whole.split())
    no_data, scratch = np.zeros(len(pairs)), np.empty(whole.layout.spans[-1])
    by_block = stacked(pieces, [piece.jacobian(point, no_data, scratch) for piece in pieces], outer)
    adding = csr_array((np.ones(len(pairs)), (pairs % count, np.arange(len(pairs)))), shape=(count, len(pairs)))
    return csr_array(adding @ by_block)
