"""Long sums inside formulas, which are cheaper to differentiate term by term."""

from collections.abc import Iterator, Sequence

from hepprof.formula.nodes import Call, Formula, Symbol, constant_value, symbols, walk

# A function of a longer sum is differentiated by that sum, or each pair of parameters would get a formula.
LONG_SUM = 12


def without_long_sums(formulas: Sequence[Formula]) -> tuple[list[Formula], dict[str, Formula]]:
    """The formulas with a new symbol for each long sum that something else is applied to; and those sums."""
    if len(symbols(formulas)) <= LONG_SUM:
        return list(formulas), {}
    rebuilt: dict[int, Formula] = {}  # only what holds such a sum
    beneath: dict[int, int] = {}  # a bit for each parameter, but for those under a sum that is cut out
    bits: dict[str, int] = {}
    sums: dict[str, Formula] = {}
    for node in walk(formulas):
        own, operands = 1 << bits.setdefault(node.name, len(bits)) if isinstance(node, Symbol) else 0, None
        for place, operand in enumerate(node.operands):
            new = rebuilt.get(id(operand))
            if (below := beneath[id(operand)]).bit_count() > LONG_SUM and _is_sum(operand) and not _is_sum(node):
                sums[name := f"\0sum {id(operand)}"] = operand
                new = Symbol(name)
            else:
                own |= below
            if new is not None:
                operands = operands or list(node.operands)
                operands[place] = new
        beneath[id(node)] = own
        if operands:
            rebuilt[id(node)] = node.with_operands(operands)
    return [rebuilt.get(id(formula), formula) for formula in formulas], sums


def summands(formula: Formula) -> Iterator[tuple[float, Formula]]:
    """The formula as a sum of (constant weight, term)."""
    pending, seen = [(1.0, formula)], set[int]()
    while pending:
        weight, node = pending.pop()
        operation, numbers = getattr(node, "operation", ""), [constant_value(o) for o in node.operands]
        if _is_sum(node) and id(node) not in seen:  # a shared sum stays whole, or the work could explode
            seen.add(id(node))
            pending += zip((weight, weight if operation == "add" else -weight), node.operands, strict=True)
        elif operation == "mul" and numbers.count(None) == 1:
            pending.append((weight * (numbers[0] or numbers[1] or 0.0), node.operands[numbers.index(None)]))
        elif operation == "neg" or (operation == "div" and numbers[1]):
            pending.append((-weight if operation == "neg" else weight / (numbers[1] or 1.0), node.operands[0]))
        else:
            yield weight, node


def _is_sum(node: Formula) -> bool:
    return isinstance(node, Call) and node.operation in ("add", "sub")
