"""Sums of products of numbered factors, with formulas as their coefficients."""

from hepprof.formula.nodes import Formula

Polynomial = dict[tuple[int, ...], Formula]  # by the factors' numbers, in order


def multiplied_out(first: Polynomial, second: Polynomial) -> Polynomial:
    """Their product, with like terms gathered."""
    terms: Polynomial = {}
    for left, a in first.items():
        for right, b in second.items():
            key = tuple(sorted(left + right))
            terms[key] = terms[key] + a * b if key in terms else a * b
    return terms
