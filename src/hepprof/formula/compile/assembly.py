"""A loop over rows as LLVM assembly, written in vectors so that nothing hangs on an optimiser.

The text holds only positions and our own constants: no name or number that a user wrote.
"""

import struct
from collections.abc import Mapping, Sequence

from hepprof.formula.compile import special
from hepprof.formula.nodes import Constant, Formula, Symbol, call
from hepprof.formula.structure import Step, record, replay

# The same on every processor, so that the order of a sum is.
LANES = 8
_VECTOR, _MASK, _WHOLE = (f"<{LANES} x {kind}>" for kind in ("double", "i1", "i64"))
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
_LOGIC = {"and": "and", "or": "or", "not": "xor"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "sign": "copysign"}
_LOAD, _STORE = (f"@llvm.masked.{verb}.v{LANES}f64.p0" for verb in ("load", "store"))
_REDUCE = f"@llvm.vector.reduce.fadd.v{LANES}f64"


def loop_assembly(
    outputs: Sequence[Formula], once: Sequence[Formula] | None, scalars: Sequence[str], columns: Sequence[str]
) -> str:
    """`void loop(double *scalars, double **columns, i64 rows, i64 first, double *out)`.

    Without `once`, `out[output][row]` gets each value. With it, `out[output]` gets the sum over the rows,
    plus the matching entry of `once` if `first` is not 0.
    """
    tape, inputs, _ = record(_lowered([*outputs, *(once or ())], set(columns)))
    names = [symbol.name for symbol in inputs if isinstance(symbol, Symbol)]
    writer = _Writer(tape.steps, names, {n: i for i, n in enumerate(scalars)}, {n: i for i, n in enumerate(columns)})
    uses: dict[int, list[int]] = {}
    for index, place in enumerate(tape.outputs[: len(outputs)]):
        uses.setdefault(place, []).append(index)
    totals = {}
    for place in range(len(tape.steps)):
        writer.compute(place)
        # Straight after it is computed, so that it frees its register.
        if place in uses and once is None:
            writer.store(place, uses[place])
        elif place in uses:
            totals[place] = writer.accumulate(place)
    for index, extra in enumerate(tape.outputs[len(outputs) :]):
        writer.finish(index, totals[tape.outputs[index]], extra)
    return writer.text()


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
        self.before: list[str] = []
        self.carried: list[str] = []
        self.body: list[str] = []
        self.after: list[str] = []
        self.declared: dict[str, None] = {}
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
                result = self.broadcast(self.value(place, False), "double")
            else:
                one, zero = self.number(1.0, wide), self.number(0.0, wide)
                test = f"{_MASK if wide else 'i1'} {self.truths[place, wide]}"
                result = self.emit(self.body if wide else self.before, f"select {test}, {one}, {zero}")
            self.values[place, wide] = result
        return self.values[place, wide]

    def truth(self, place: int, wide: bool) -> str:
        if (place, wide) not in self.truths:
            test = f"fcmp une {_VECTOR if wide else 'double'} {self.value(place, wide)}, zeroinitializer"
            self.truths[place, wide] = self.emit(self.body if self.varies[place] else self.before, test)
        return self.truths[place, wide]

    def number(self, value: float, wide: bool) -> str:
        return f"{_VECTOR} {_splat('double', _literal(value))}" if wide else f"double {_literal(value)}"

    def broadcast(self, scalar: str, kind: str, block: list[str] | None = None) -> str:
        block, vector = self.before if block is None else block, f"<{LANES} x {kind}>"
        first = self.emit(block, f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.emit(block, f"shufflevector {vector} {first}, {vector} poison, <{LANES} x i32> zeroinitializer")

    def compute(self, place: int) -> None:
        operation, detail, operands = self.steps[place]
        wide = self.names[detail] in self.columns if operation == "input" else any(self.varies[o] for o in operands)
        self.varies.append(wide)
        block, kind, mask = (self.body, _VECTOR, _MASK) if wide else (self.before, "double", "i1")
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
        entry = self.emit(self.before, f"getelementptr ptr, ptr %columns, i64 {self.columns[name]}")
        column = self.emit(self.before, f"load ptr, ptr {entry}")
        address = self.emit(self.body, f"getelementptr double, ptr {column}, i64 %row")
        return self.emit(
            self.body, f"call {_VECTOR} {_LOAD}(ptr {address}, i32 8, {_MASK} %live, {self.number(1.0, True)})"
        )

    def apply(self, operation: str, operands: list[str], wide: bool) -> str:
        block, kind = (self.body, _VECTOR) if wide else (self.before, "double")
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
        self.declared[f"declare {kind} @{name}({', '.join([kind] * len(operands))})"] = None
        return self.emit(block, f"call {kind} @{name}({', '.join(operands)})")

    def bits(self, operation: str, operand: str, wide: bool) -> str:
        """A whole number added to 2^52 appears in the low bits, which spares a conversion."""
        block, kind, whole = (self.body, _VECTOR, _WHOLE) if wide else (self.before, "double", "i64")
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

    def store(self, place: int, outputs: Sequence[int]) -> None:
        value = self.value(place, True)
        for index in outputs:
            offset = self.emit(self.before, f"mul i64 %rows, {index}")
            start = self.emit(self.before, f"getelementptr double, ptr %out, i64 {offset}")
            address = self.emit(self.body, f"getelementptr double, ptr {start}, i64 %row")
            self.body.append(f"call void {_STORE}({_VECTOR} {value}, ptr {address}, i32 8, {_MASK} %live)")

    def accumulate(self, place: int) -> str:
        """The name of the step's sum over the rows."""
        if self.steps[place][:2] == ("constant", (0.0).hex()):
            return _literal(0.0)
        more = self.emit(self.body, f"fadd contract {_VECTOR} %sum{place}, {self.value(place, True)}")
        kept = self.emit(self.body, f"select {_MASK} %live, {_VECTOR} {more}, {_VECTOR} %sum{place}")
        self.carried.append(f"%sum{place} = phi {_VECTOR} [zeroinitializer, %start], [{kept}, %loop]")
        return self.emit(self.after, f"call reassoc double {_REDUCE}(double -0.0, {_VECTOR} {kept})")

    def finish(self, index: int, total: str, extra: int) -> None:
        if self.steps[extra][:2] != ("constant", (0.0).hex()):
            counted = self.emit(self.before, f"select i1 %is_first, double {self.value(extra, False)}, double 0.0")
            total = self.emit(self.after, f"fadd double {total}, {counted}")
        address = self.emit(self.after, f"getelementptr double, ptr %out, i64 {index}")
        self.after.append(f"store double {total}, ptr {address}")

    def text(self) -> str:
        head: list[str] = []
        left = self.broadcast(self.emit(head, "sub i64 %rows, %row"), "i64", head)
        lanes = ", ".join(f"i64 {lane}" for lane in range(LANES))
        return "\n".join(
            [
                *self.declared,
                f"declare {_VECTOR} {_LOAD}(ptr, i32, {_MASK}, {_VECTOR})",
                f"declare void {_STORE}({_VECTOR}, ptr, i32, {_MASK})",
                f"declare double {_REDUCE}(double, {_VECTOR})",
                "define void @loop(ptr %scalars, ptr %columns, i64 %rows, i64 %first, ptr noalias %out) nounwind {",
                "start:",
                "%is_first = icmp ne i64 %first, 0",
                *self.before,
                "br label %loop",
                "loop:",
                "%row = phi i64 [0, %start], [%next, %loop]",
                *self.carried,
                *head,
                f"%live = icmp sgt {_WHOLE} {left}, <{lanes}>",
                *self.body,
                f"%next = add i64 %row, {LANES}",
                "%more = icmp slt i64 %next, %rows",
                "br i1 %more, label %loop, label %end",
                "end:",
                *self.after,
                "ret void",
                "}",
            ]
        )
