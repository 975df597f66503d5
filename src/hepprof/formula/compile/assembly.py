"""A loop over rows as LLVM assembly, written in vectors so that nothing hangs on an optimiser.

The text holds only positions and our own constants: no name or number that a user wrote.
"""

import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter

from hepprof.formula.compile import special
from hepprof.formula.compile.frame import LANES, MASK, VECTOR, WHOLE, Blocks
from hepprof.formula.compile.summation import planned
from hepprof.formula.functions import log
from hepprof.formula.nodes import Constant, Formula, Symbol, call
from hepprof.formula.structure import Step, record, replay

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
_LOGIC = {"and": "and", "or": "or", "not": "xor"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "sign": "copysign"}
_ZERO = ("constant", (0.0).hex())
_PRODUCT, _LARGEST_PRODUCT = "\0product", 1e290


def loop_assembly(
    outputs: Sequence[Formula], once: Sequence[Formula] | None, scalars: Sequence[str], columns: Sequence[str]
) -> str:
    """`void loop(double *scalars, double **columns, i64 rows, i64 first, double *out)`.

    Without `once`, `out[output][row]` gets each value. With it, `out[output]` gets the sum over the rows,
    plus the matching entry of `once` if `first` is not 0.
    """
    if once is None:
        writer, (places,) = _writer_of([outputs], scalars, columns)
        for index, place in sorted(enumerate(places), key=itemgetter(1)):
            writer.store(place, index)  # straight after it is computed, so that it frees its register
        return writer.blocks.text(len(outputs))
    plan = planned(outputs, set(columns))
    factors = [[factor for factor, _ in own] for own in plan.terms]
    first = [plan.rows[0], *plan.logarithm, log(Symbol(_PRODUCT))] if plan.logarithm else []
    writer, (logarithm, rows, extras, *scales) = _writer_of([first, plan.rows, once, *factors], scalars, columns)
    totals = {0: writer.accumulate_logarithms(*logarithm)} if logarithm else {}
    totals |= {i: writer.accumulate(p) for i, p in sorted(enumerate(rows), key=itemgetter(1)) if i not in totals}
    writer.compute(len(writer.steps) - 1)
    for index, (extra, own, terms) in enumerate(zip(extras, scales, plan.terms, strict=True)):
        writer.finish(index, [(place, totals[row]) for place, (_, row) in zip(own, terms, strict=True)], extra)
    return writer.blocks.text(0)


def _writer_of(
    groups: Sequence[Sequence[Formula]], scalars: Sequence[str], columns: Sequence[str]
) -> tuple["_Writer", list[list[int]]]:
    """A writer of the formulas in this order, and the step that each of them ends with."""
    tape, inputs, _ = record(_lowered([formula for group in groups for formula in group], {*columns, _PRODUCT}))
    names, places = [symbol.name for symbol in inputs if isinstance(symbol, Symbol)], iter(tape.outputs)
    writer = _Writer(tape.steps, names, {n: i for i, n in enumerate(scalars)}, {n: i for i, n in enumerate(columns)})
    return writer, [[next(places) for _ in group] for group in groups]


def _lowered(formulas: Sequence[Formula], columns: set[str]) -> list[Formula]:
    tape, inputs, _ = record(formulas)
    varying = {id(symbol): symbol for symbol in inputs if isinstance(symbol, Symbol) and symbol.name in columns}
    in_loop: dict[int, Formula] = dict(varying)  # holds the nodes too, so that no id is used again

    def build(operation: str, *operands: Formula) -> Formula:
        varies = any(id(operand) in in_loop for operand in operands)
        if expand := (special.IN_LOOPS if varies else special.ALWAYS).get(operation):
            node = expand(*operands)
        elif operation == "div" and varies and id(operands[1]) not in in_loop:
            node = operands[0] * (1 / operands[1])
        else:
            node = call(operation, *operands)
        if varies and not isinstance(node, Constant):
            in_loop[id(node)] = node
        return node

    return replay(tape, inputs, (), build)


def _literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def _splat(kind: str, value: object) -> str:
    return f"<{', '.join([f'{kind} {value}'] * LANES)}>"


class _Writer:
    """Steps that do not depend on a column go before the loop, as scalars."""

    def __init__(
        self, steps: Sequence[Step], names: Sequence[str], scalars: Mapping[str, int], columns: Mapping[str, int]
    ) -> None:
        self.steps, self.names, self.scalars, self.columns = steps, names, scalars, columns
        self.blocks = Blocks()
        self.before, self.body, self.after = self.blocks.before, self.blocks.body, self.blocks.after
        self.count = 0
        self.varies: list[bool] = []
        self.values: dict[tuple[int, bool], str] = {}
        self.truths: dict[tuple[int, bool], str] = {}

    def emit(self, block: list[str], instruction: str) -> str:
        self.count += 1
        block.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def value(self, place: int, wide: bool) -> str:
        """A step's result as a number, converted or broadcast on first use."""
        if (place, wide) not in self.values:
            operation, detail, _ = self.steps[place]
            if operation == "constant":
                text = _literal(float.fromhex(detail))
                result = _splat("double", text) if wide else text
            elif wide and not self.varies[place]:
                result = self.broadcast(self.value(place, False))
            else:
                one, zero = self.number(1.0, wide), self.number(0.0, wide)
                test = f"{MASK if wide else 'i1'} {self.truths[place, wide]}"
                result = self.emit(self.body if wide else self.before, f"select {test}, {one}, {zero}")
            self.values[place, wide] = result
        return self.values[place, wide]

    def truth(self, place: int, wide: bool) -> str:
        if (place, wide) not in self.truths:
            test = f"fcmp une {VECTOR if wide else 'double'} {self.value(place, wide)}, zeroinitializer"
            self.truths[place, wide] = self.emit(self.body if self.varies[place] else self.before, test)
        return self.truths[place, wide]

    def number(self, value: float, wide: bool) -> str:
        return f"{VECTOR} {_splat('double', _literal(value))}" if wide else f"double {_literal(value)}"

    def broadcast(self, scalar: str) -> str:
        first = self.emit(self.before, f"insertelement {VECTOR} poison, double {scalar}, i32 0")
        mask = f"<{LANES} x i32> zeroinitializer"
        return self.emit(self.before, f"shufflevector {VECTOR} {first}, {VECTOR} poison, {mask}")

    def compute(self, last: int) -> None:
        """The steps that are left, up to this one."""
        for place in range(len(self.varies), last + 1):
            self._compute(place)

    def _compute(self, place: int) -> None:
        operation, detail, operands = self.steps[place]
        wide = self.names[detail] not in self.scalars if operation == "input" else any(self.varies[o] for o in operands)
        self.varies.append(wide)
        block, kind, mask = (self.body, VECTOR, MASK) if wide else (self.before, "double", "i1")
        if operation == "input":
            self.values[place, wide] = self.load(self.names[detail])
        elif operation in _COMPARISONS:
            left, right = (self.value(operand, wide) for operand in operands)
            self.truths[place, wide] = self.emit(block, f"fcmp {_COMPARISONS[operation]} {kind} {left}, {right}")
        elif operation in _LOGIC:
            left, right, *_ = *(self.truth(o, wide) for o in operands), _splat("i1", "true") if wide else "true"
            self.truths[place, wide] = self.emit(block, f"{_LOGIC[operation]} {mask} {left}, {right}")
        elif operation == "where":
            test, (if_true, if_false) = self.truth(operands[0], wide), (self.value(o, wide) for o in operands[1:])
            self.values[place, wide] = self.emit(block, f"select {mask} {test}, {kind} {if_true}, {kind} {if_false}")
        elif operation != "constant":
            self.values[place, wide] = self.apply(operation, [self.value(o, wide) for o in operands], wide)

    def load(self, name: str) -> str:
        if name in self.scalars:
            address = self.emit(self.before, f"getelementptr double, ptr %scalars, i64 {self.scalars[name]}")
            return self.emit(self.before, f"load double, ptr {address}")
        if name == _PRODUCT:
            return "%product"
        column = self.blocks.column(self.columns[name])
        address = self.emit(self.body, f"getelementptr double, ptr {column}, i64 %row")
        return self.emit(self.body, f"load {VECTOR}, ptr {address}, align 8")

    def apply(self, operation: str, operands: list[str], wide: bool) -> str:
        block, kind = (self.body, VECTOR) if wide else (self.before, "double")
        if operation in _ARITHMETIC:
            return self.emit(block, f"{_ARITHMETIC[operation]} contract {kind} {', '.join(operands)}")
        if operation == "neg":
            return self.emit(block, f"fneg {kind} {operands[0]}")
        if operation in ("power_of_two", "mantissa", "biased_exponent"):
            return self.bits(operation, operands[0], wide)
        typed = [f"{kind} {operand}" for operand in operands]
        if operation in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[operation]}.{f'v{LANES}' if wide else ''}f64"
            return self.invoke(block, kind, name, [self.number(1.0, wide), *typed] if operation == "sign" else typed)
        if not wide:
            return self.invoke(block, kind, operation, typed)
        result = "poison"
        for lane in range(LANES):
            parts = [f"double {self.emit(block, f'extractelement {operand}, i32 {lane}')}" for operand in typed]
            value = self.invoke(block, "double", operation, parts)
            result = self.emit(block, f"insertelement {kind} {result}, double {value}, i32 {lane}")
        return result

    def invoke(self, block: list[str], kind: str, name: str, operands: list[str]) -> str:
        self.blocks.declared[f"declare {kind} @{name}({', '.join([kind] * len(operands))})"] = None
        return self.emit(block, f"call {kind} @{name}({', '.join(operands)})")

    def bits(self, operation: str, operand: str, wide: bool) -> str:
        """A whole number added to 2^52 appears in the low bits, which spares a conversion."""
        block, kind, whole = (self.body, VECTOR, WHOLE) if wide else (self.before, "double", "i64")
        offset = self.number(2.0**52 + (1023 if operation == "power_of_two" else 0), wide)
        if operation == "power_of_two":
            operand = self.emit(block, f"fadd {offset}, {operand}")
        result = self.emit(block, f"bitcast {kind} {operand} to {whole}")
        for instruction, constant in {
            "power_of_two": [("shl", 52)],
            "mantissa": [("and", 2**52 - 1), ("or", 1023 << 52)],
            "biased_exponent": [("lshr", 52), ("or", 1075 << 52)],
        }[operation]:
            result = self.emit(
                block, f"{instruction} {whole} {result}, {_splat('i64', constant) if wide else constant}"
            )
        result = self.emit(block, f"bitcast {whole} {result} to {kind}")
        if operation == "biased_exponent":
            result = self.emit(block, f"fadd {self.number(-(2.0**52), wide)}, {result}")
        return result

    def store(self, place: int, index: int) -> None:
        self.compute(place)
        offset = self.emit(self.blocks.run, f"mul i64 %stride, {index}")
        start = self.emit(self.blocks.run, f"getelementptr double, ptr %target, i64 {offset}")
        address = self.emit(self.body, f"getelementptr double, ptr {start}, i64 %row")
        self.body.append(f"store {VECTOR} {self.value(place, True)}, ptr {address}, align 8")

    def accumulate(self, place: int) -> str:
        """The name of the step's sum over the rows."""
        if self.steps[place][:2] == _ZERO:
            return _literal(0.0)
        self.compute(place)
        term, self.count = self.value(place, True), self.count + 1
        return self.blocks.add_up(f"%sum{self.count}", term, self.body)

    def accumulate_logarithms(self, rest: int, weight: int, operand: int, logarithm: int) -> str:
        """The name of the sum of rest + weight × log(operand). The steps up to `logarithm` take that of the product.

        Operands are multiplied up for as long as their weights stay the same and the product stays in range.
        """
        self.compute(max(rest, weight, operand))
        blocks, own, factor = self.blocks, self.value(weight, True), self.value(operand, True)
        more = self.emit(self.body, f"fadd contract {VECTOR} %logs, {self.value(rest, True)}")
        product = self.emit(self.body, f"fmul {VECTOR} %product, {factor}")
        goes_on = self.emit(self.body, f"fcmp oeq {VECTOR} %weight, {own}")
        for relation, value, limit in (
            ("ogt", factor, 0.0),
            ("ogt", product, 1 / _LARGEST_PRODUCT),
            ("olt", product, _LARGEST_PRODUCT),
        ):
            holds = self.emit(self.body, f"fcmp {relation} {VECTOR} {value}, {_splat('double', _literal(limit))}")
            goes_on = self.emit(self.body, f"and {MASK} {goes_on}, {holds}")
        blocks.goes_on, self.body = goes_on, blocks.otherwise
        self.compute(logarithm)
        share = self.emit(self.body, f"fmul contract {VECTOR} %weight, {self.value(logarithm, True)}")
        logs = blocks.carry("%logs", "zeroinitializer", more, self.emit(self.body, f"fadd {VECTOR} {more}, {share}"))
        last = blocks.carry("%product", _splat("double", _literal(1.0)), product, factor)
        weights, self.body = blocks.carry("%weight", "zeroinitializer", own), self.after
        share = self.emit(self.after, f"fmul {VECTOR} {weights}, {self.apply('log', [last], True)}")
        self.body = blocks.rest
        return blocks.total("%logs.total", self.emit(self.after, f"fadd {VECTOR} {logs}, {share}"))

    def finish(self, index: int, terms: Sequence[tuple[int, str]], extra: int) -> None:
        """Writes an output: some totals, each times a step, and what it counts once."""
        total = _literal(0.0)
        for place, own in terms:
            total = self.emit(self.after, f"fadd contract double {total}, {self.scaled(own, place)}")
        if self.steps[extra][:2] != _ZERO:
            counted = self.emit(self.before, f"select i1 %is_first, double {self.value(extra, False)}, double 0.0")
            total = self.emit(self.after, f"fadd double {total}, {counted}")
        address = self.emit(self.after, f"getelementptr double, ptr %out, i64 {index}")
        self.after.append(f"store double {total}, ptr {address}")

    def scaled(self, total: str, place: int) -> str:
        product = self.emit(self.after, f"fmul contract double {self.value(place, False)}, {total}")
        if self.steps[place][0] == "constant":
            return product
        is_empty = self.emit(self.after, f"fcmp oeq double {total}, 0.0")  # a sum without rows, whatever its factor
        return self.emit(self.after, f"select i1 {is_empty}, double 0.0, double {product}")
