"""The flat arrays that describe a model's template channels to the kernel, and the kernel's working space."""

from collections.abc import Callable
from itertools import accumulate
from operator import mul
from typing import Annotated, Any, Final, NamedTuple

import numpy as np

from hepprof.arrays import Floats, Indices, Records
from hepprof.formula.compile.packing import fields_of
from hepprof.likelihood.templates.products import RANK, blas_address

INDEX: Final = np.uint32  # unsigned, so that compiled loops need no test for negative indices
# In compiled code these give a number one type, so that a helper is compiled only once.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
as_bool: Callable[[Any], bool] = np.bool_  # type: ignore[assignment]
VECTOR: Final = 4  # numbers that a processor stores at once, and more slowly if they are not aligned
POLYNOMIAL, LINEAR, QUADRATIC, EXPONENTIAL, COMBINE = range(5)
INTERPOLATIONS: Final = {
    name: kind for kind, name in enumerate(("polynomial", "linear", "quadratic", "exponential", "combine"))
}
_POSITIVE = np.array([0.1, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7, 2.2])
TRIAL_VALUES: Final = np.concatenate([-_POSITIVE[::-1], _POSITIVE])  # where the search tries a nuisance parameter


def _record(indices: str = "", numbers: str = "", **others: Any) -> np.dtype[Any]:
    fields = {**dict.fromkeys(indices.split(), INDEX), **dict.fromkeys(numbers.split(), float), **others}
    return np.dtype(list(fields.items()), align=True)


# A singular and its plural, such as `row` and `rows`, are the first entry of a range and their number.
BLOCK: Final = _record("bin bins row rows input inputs columns")
# Its first `evens` morphs are asymmetric. `total` is the sum to rescale to, or 0. Its `terms`, among the `factors`,
# are the coefficients of a `Quadratic`, whose `form` is among the `shifts`; see `quadratics`.
ROW: Final = _record(
    "cell norm_state sums term_state cells factor factors norm norms morph morphs evens term terms squares stride",
    "scale floor total",
    shift=np.int64,
    form=np.int64,
    logarithmic=bool,
)
# `unit` is a constant factor applied after morphing. Fits round off the corner within `rounding` of the floor.
CELL: Final = _record("column", "nominal unit rounding")
NORM: Final = _record("input kind", "log_up log_down c1 c2 c3 c4 c5 c6")
MORPH: Final = _record("input kind", "width")
# It multiplies a `share` of its column, or with `root` the square root of a column of variances.
# `strength` is 1 / sigma², or the auxiliary count expected per unit.
LOCAL: Final = _record("column", "strength lower upper share", poisson=bool, root=bool)
# What an input still has to add to its trial changes: `weight * evens + constant + slope * trial value`. `curve`
# tells which even curve is in `evens`. The last three belong to its morph in the current row, if it has one.
PENDING: Final = _record(numbers="weight constant slope curve by_odd by_even even")


class Layout(NamedTuple):
    """A block's first columns are the parts of its bins without a local parameter; the local ones follow."""

    blocks: Annotated[Records, BLOCK]
    inputs: Indices  # per block: the places of its inputs among the caller's
    rows: Annotated[Records, ROW]
    cells: Annotated[Records, CELL]
    factors: Annotated[Records, np.dtype(INDEX)]  # inputs that multiply a row as they are
    norms: Annotated[Records, NORM]
    morphs: Annotated[Records, MORPH]
    shifts: Floats  # per row and cell: the odd parts of its morphs, then the even parts
    first_local: Annotated[Records, np.dtype(INDEX)]  # per bin, and one more
    locals: Annotated[Records, LOCAL]
    spans: Indices  # per field of `Work`: its first word in the scratch space, and its length; then the end
    gemv: int = 0  # the addresses of BLAS routines, if a block is large enough for them
    syrk: int = 0


class Work(NamedTuple):
    """Views of the scratch space, which begins with their addresses. The first seven cover the whole layout."""

    # `ratio` is observed / expected: one minus the derivative of -ln L by the expectation.
    bins: Annotated[Records, _record(numbers="expected ratio")]
    # The yield that it multiplies, its constraint's variance (0 if held or at a bound), and see `LocalResponse`.
    locals: Annotated[Records, _record(numbers="coefficient variance coupling")]
    # The constant times the norms; that times the factors; and the derivative of -ln L by the latter.
    rows: Annotated[Records, _record(numbers="normed scale slope")]
    # The shape; its derivative by the sum of the morphs; the second one over the first; the unit times any quadratic.
    cells: Annotated[Records, _record(numbers="shape response second unit")]
    norms: Annotated[Records, _record(numbers="value log_slope log_second")]
    sums: Floats  # per row: the derivatives of -ln L by the weights of its odd and even shifts, over its scale
    term_slopes: Floats  # per term and cell
    term_values: Floats
    values: Floats  # per input of the current block, as are the next five
    gradient: Floats
    log_slopes: Floats
    by_morphs: Floats
    partner: Floats
    used: Indices
    yields: Floats  # per column, as are the next two
    slopes: Floats
    weights: Floats
    per_cell: Floats  # of the current row, as are the next three
    per_morph: Floats
    places: Indices
    cell_slopes: Floats  # cells by morphs
    jacobian: Floats  # columns by inputs
    half: Floats  # inputs by inputs; with its transpose it adds up to the curvature
    scaled: Floats  # the last two are for `add_products`
    product: Floats


_FIELDS, _SIZES_OF_ROWS = fields_of(Work), ("cells", "morphs", "norms", "evens", "terms")
_WORDS = [field.dtype.itemsize // 8 for field in _FIELDS]
_WORTH_BLAS = 5e3  # multiplications in one product


def slope_words(cells: int, terms: int) -> int:
    """A row's share of `Work.term_slopes`, whose lines start on whole vectors."""
    return terms and (cells + VECTOR - 1) // VECTOR * VECTOR * (terms + 1)


def with_work_space(layout: Layout, curvature: bool = True) -> Layout:
    """The layout with its `spans`, with or without room for a curvature, and with BLAS if that repays loading it."""
    cells, morphs, norms, evens, terms = (layout.rows[name].tolist() for name in _SIZES_OF_ROWS)
    columns, inputs = layout.blocks["columns"].tolist(), layout.blocks["inputs"].tolist()
    of_rows, of_blocks = list(map(mul, cells, morphs)), list(map(mul, columns, inputs))
    width, of_row, of_block = max(inputs + morphs + terms), max(of_rows), max(of_blocks)
    square = width**2 * curvature
    lengths = [
        *(len(layout.first_local) - 1, len(layout.locals), len(cells), len(layout.cells), sum(norms)),
        *(sum(morphs + evens), sum(map(slope_words, cells, terms)) + VECTOR, *[width] * 7, *[max(columns)] * 3),
        *(max(cells), 2 * width, width),
        *(of_row, of_block, square, min(max(of_row, of_block), RANK * width), square),
    ]
    spans = np.empty(2 * len(lengths) + 1, dtype=np.intp)
    spans[::2], spans[1::2] = list(accumulate(map(mul, lengths, _WORDS), initial=2 * len(lengths))), lengths
    if max(map(mul, of_rows + of_blocks, morphs + inputs)) < _WORTH_BLAS:
        return layout._replace(spans=spans)
    return layout._replace(spans=spans, gemv=blas_address("dgemv"), syrk=blas_address("dsyrk"))


def work_view(layout: Layout, scratch: Floats, name: str) -> Records:
    """A field of `Work`, as a pass has left it."""
    index = Work._fields.index(name)
    return scratch[layout.spans[2 * index] : layout.spans[2 * index + 2]].view(_FIELDS[index].dtype)
