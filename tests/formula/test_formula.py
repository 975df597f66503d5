import math
import pickle
import random

import numpy as np
import pytest
from scipy import special

import hepprof as hp
from hepprof.formula.compile.kernel import Graph
from hepprof.formula.compile.program import Program
from hepprof.formula.derivatives import gradient, tangents
from hepprof.formula.nodes import Symbol, call, substitute
from hepprof.formula.operations import OPERATIONS
from hepprof.formula.root_syntax import MAX_DEPTH, MAX_LENGTH

A, B = Symbol("a"), Symbol("b")
SMOOTH = ["exp", "sin", "cos", "atan", "tanh", "asinh", "erf", "log1p", "sqrt", "log", "expm1", "erfc", "cosh"]


def value(formula, a=2.0, b=3.0):
    return Program([formula], ["a", "b"])(np.array([a, b]))[0]


def random_text(generator, depth):
    """An expression that Python reads as we do, with only the brackets that chance puts in."""
    if depth == 0:
        return generator.choice(["a", "b", "a", "b", "0.5", "2.0", "1.0", "0.0", "1.5e-1"])
    left, right = (random_text(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(
        [
            f"{left} {generator.choice('+-*/')} {right}",
            f"({left}) {generator.choice('+-*/')} ({right})",
            f"-{left}",
            f"({left}) ** {generator.choice(['2', '-1', '3', '0.5', 'b'])}",
            f"{generator.choice(SMOOTH)}({left})",
            f"where({left} < 1.1, {right}, b)",
            f"{generator.choice(['min', 'max', 'atan2'])}({left}, 0.37 + {right})",
        ]
    )


def by_python(text, a, b):
    """None where it is undefined or large."""
    names = {**vars(math), "where": lambda test, x, y: x if test else y, "a": a, "b": b}
    try:
        result = eval(text, names)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return result if isinstance(result, float) and abs(result) < 1e4 else None


def random_cases(seed, count):
    generator = random.Random(seed)
    cases = ((random_text(generator, 5), generator.uniform(0.2, 2), generator.uniform(0.2, 2)) for _ in range(count))
    return [case for case in cases if by_python(*case) is not None]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("-a^2", -4),
        ("a**b**2", 512),
        ("a^-1 * b", 1.5),
        ("a - b - 1", -2),
        ("b / a / 3", 0.5),
        ("b % a + .5e1", 6),
        ("1 < a < b", 1),
        ("b > a > 2", 0),
        ("a > 1 && b > 4 || !(a == 3)", 1),
        ("not a > 3 and b != 3", 0),
        ("TMath::Max(a, b, 1) * TMath::Pi() / pi", 3),
        ("np.sqrt(std::pow(`a`, 2)) + true", 3),
    ],
)
def test_spellings(text, wanted):
    assert value(hp.parse(text, [A, B])) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a value"),
        ("a b", "character 3"),
        ("(a + b", "never closed"),
        ("a = 2", "write =="),
        ("a & 4", "does not test bits"),
        ("sqr(a)", "did you mean 'sqrt'"),
        ("A", "did you mean 'a'"),
        ("exp(a, b)", "takes 1"),
        ("a.__class__", "unknown name"),
        ("(" * (MAX_DEPTH + 1) + "a", "nesting"),
        ("-" * 5000 + "a", "nesting"),
        ("a+" * MAX_LENGTH, "over the limit"),
    ],
    ids=lambda text: text[:16],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(hp.FormulaError, match=message):
        hp.parse(text, [A, B])


def test_any_text_gives_a_formula_or_a_formula_error():
    generator, parsed = random.Random(1), 0
    pieces = [*"ab()+-*/^<>=!&|,.`'\"[]1 \n\0é", "**", "exp", "min(", "1e999", "not", "a", "b", "+", "0"]
    for _ in range(5000):
        try:
            formula = hp.parse("".join(generator.choices(pieces, k=generator.randrange(8))), [A, B])
        except hp.FormulaError:
            continue
        parsed += isinstance(float(value(formula)), float)
    assert parsed > 100


def test_random_formulas_have_pythons_value():
    for text, a, b in random_cases(2, 1000):
        assert value(hp.parse(text, [A, B]), a, b) == pytest.approx(by_python(text, a, b), rel=1e-9, abs=1e-9), text


def test_both_sweeps_match_differences_of_random_formulas():
    checked = 0
    for text, a, b in random_cases(3, 600):
        nearby = [by_python(text, a + step, b) for step in (-1e-6, 0, 1e-6)]
        if None in nearby or abs(nearby[0] + nearby[2] - 2 * nearby[1]) > 1e-9:
            continue
        formula = hp.parse(text, [A, B])
        for slopes in (gradient(formula), tangents([formula], "ab")[0]):
            if math.isfinite(slope := value(slopes["a"], a, b) if "a" in slopes else 0):
                assert slope == pytest.approx((nearby[2] - nearby[0]) / 2e-6, rel=1e-5, abs=1e-5), text
                checked += 1
    assert checked > 800


def test_machine_code_agrees_with_numpy_on_random_formulas():
    graph = Graph([hp.parse(text, [A, B]) for text, _, _ in random_cases(4, 150)])
    named = {"a": np.linspace(0.21, 1.9, 13), "b": 0.77}
    np.testing.assert_allclose(graph.values(named, "compiled"), graph.values(named, "numpy"), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("in_loop", [False, True])
def test_every_operation_treats_special_values_as_numpy_does(in_loop):
    names = [name for name in OPERATIONS if name not in ("erfcx", "faddeeva_real", "faddeeva_imag", "mod", "argument")]
    graph = Graph([call(name, *[A, B, A * 2][: OPERATIONS[name].arity]) for name in names])
    values = [0.0, -0.0, 5e-324, 1e-310, 0.3, -0.7, 1.0, -1.0, -2.0, 3.0, 709.7, 800.0, -745.0, 1e300]
    values += [math.inf, -math.inf, math.nan]
    for b in (0.0, 2.0, -3.0, 0.5, math.nan):
        for a in [np.array(values)] if in_loop else values:
            found, wanted = (graph.values({"a": a, "b": b}, route) for route in ("compiled", "numpy"))
            for name, one, other in zip(names, found, wanted, strict=True):
                np.testing.assert_allclose(one, other, rtol=3e-13, atol=1e-323, err_msg=f"{name}({a}, {b})")


@pytest.mark.parametrize(
    ("name", "reference", "points", "ulps"),
    [
        ("exp", np.exp, np.linspace(-708, 709, 100_001), 2),
        ("log", np.log, np.concatenate([np.geomspace(1e-320, 1e308, 50_001), np.linspace(0.5, 2, 50_000)]), 2),
        ("log1p", np.log1p, np.concatenate([np.geomspace(1e-30, 1e30, 50_000), -np.geomspace(1e-30, 0.99, 5000)]), 3),
        ("asinh", np.arcsinh, np.geomspace(1e-300, 1e300, 50_000), 4),
        ("erf", special.erf, np.linspace(-6, 6, 50_000), 10),
        ("erfc", special.erfc, np.linspace(-6, 26, 50_000), 16),
        ("erfcx", special.erfcx, np.geomspace(1e-10, 1e100, 50_000), 16),
    ],
)
def test_vector_functions_are_good_to_a_few_ulp(name, reference, points, ulps):
    found, wanted = Graph([call(name, A)]).values({"a": points}, "compiled")[0], reference(points)
    assert (abs(found - wanted) / np.spacing(abs(wanted))).max() <= ulps


def test_the_vector_faddeeva_function():
    x, y = (grid.ravel() for grid in np.meshgrid(np.linspace(-40, 40, 801), [0, *np.geomspace(1e-6, 40, 30)]))
    graph = Graph([call("faddeeva_real", A, B), call("faddeeva_imag", A, B)])
    real, imag = graph.values({"a": x, "b": y}, "compiled")
    np.testing.assert_allclose(real + 1j * imag, special.wofz(x + 1j * y), rtol=1e-13)


def test_a_branch_not_taken_may_be_undefined():
    formula = hp.where(A > 0, hp.sqrt(A) * B, B * B)
    for slopes in (gradient(formula), tangents([formula], "ab")[0]):
        assert (value(slopes["a"], -1), value(slopes["b"], -1)) == (0, 6)


def test_a_long_sum_is_handled_without_recursion():
    formula = pickle.loads(pickle.dumps(sum(A * index for index in range(3000))))
    assert value(gradient(formula)["a"]) == value(substitute(formula, {"a": B - 2})) == 3000 * 2999 / 2


def test_names_never_reach_generated_code():
    name = "x); import os #\n%v1"
    graph = Graph([Symbol(name) * 2])
    for route in ("numpy", "compiled"):
        assert graph.values({name: np.array([1.0, 2.0])}, route).tolist() == [[2, 4]]


def test_a_formula_is_neither_a_number_nor_a_truth_value():
    with pytest.raises(hp.FormulaError, match=r"hp\.exp"):
        math.exp(A)
    with pytest.raises(hp.FormulaError, match=r"hp\.where"):
        max(A, B)
