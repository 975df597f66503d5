"""The control flow of a loop over rows, in LLVM assembly.

The body knows only whole vectors, since masks would cost as much as its arithmetic. So there are two runs of it: one
on a padded copy of the last, partial vector, after which the unused lanes are reset, and one on all the other rows.
"""

# The same on every processor, so that the order of a sum is.
LANES = 8
VECTOR, MASK, WHOLE = (f"<{LANES} x {kind}>" for kind in ("double", "i1", "i64"))
_LOAD, _STORE = (f"@llvm.masked.{verb}.v{LANES}f64.p0" for verb in ("load", "store"))
_REDUCE = f"@llvm.vector.reduce.fadd.v{LANES}f64"

_HEAD = """
define void @loop(ptr %scalars, ptr %columns, i64 %rows, i64 %first, ptr noalias %out) nounwind {
start:
%is_first = icmp ne i64 %first, 0
"""
_FRAME = """
%padded.out = alloca {vector}, i64 {stored}
%left = and i64 %rows, {last_lane}
%whole = sub i64 %rows, %left
%left.0 = insertelement {whole} poison, i64 %left, i32 0
%left.all = shufflevector {whole} %left.0, {whole} poison, <{lanes} x i32> zeroinitializer
%live = icmp sgt {whole} %left.all, <{numbers}>
%has_whole = icmp ne i64 %whole, 0
%has_left = icmp ne i64 %left, 0
%is_padded = select i1 %has_whole, i1 %has_left, i1 true
{before}
br label %run
run:
%is_partial = phi i1 [%is_padded, %start], [false, %between]
{run_phis}
%target = select i1 %is_partial, ptr %padded.out, ptr %out
%stride = select i1 %is_partial, i64 {lanes}, i64 %rows
%stop = select i1 %is_partial, i64 {lanes}, i64 %whole
{run}
br label %body
body:
%row = phi i64 [0, %run], [%next, %latch]
{body_phis}
{body}
latch:
{latch_phis}
{rest}
%next = add i64 %row, {lanes}
%more = icmp slt i64 %next, %stop
br i1 %more, label %body, label %between
between:
%counted = select i1 %is_partial, {mask} %live, {mask} <{trues}>
{between}
%again = and i1 %is_partial, %has_whole
br i1 %again, label %run, label %after
after:
{after}
%unpads = and i1 %has_left, {has_stored}
br i1 %unpads, label %unpad, label %end
unpad:
%output = phi i64 [0, %after], [%output.next, %unpad]
%output.copy = getelementptr {vector}, ptr %padded.out, i64 %output
%output.left = load {vector}, ptr %output.copy
%output.start = mul i64 %output, %rows
%output.offset = add i64 %output.start, %whole
%output.end = getelementptr double, ptr %out, i64 %output.offset
call void {store}({vector} %output.left, ptr %output.end, i32 8, {mask} %live)
%output.next = add i64 %output, 1
%output.more = icmp slt i64 %output.next, {stored}
br i1 %output.more, label %unpad, label %end
end:
ret void
}}
"""
# After each run: resets the unused lanes of the sums that are kept in memory, and adds up the others.
_FOLD = f"""
define internal void @fold(ptr %sums, ptr %totals, i64 %count, {MASK} %counted) nounwind {{
start:
br label %each
each:
%index = phi i64 [0, %start], [%next, %each]
%sum.at = getelementptr {VECTOR}, ptr %sums, i64 %index
%sum = load {VECTOR}, ptr %sum.at
%kept = select {MASK} %counted, {VECTOR} %sum, {VECTOR} zeroinitializer
store {VECTOR} %kept, ptr %sum.at
%total = call reassoc double {_REDUCE}(double -0.0, {VECTOR} %kept)
%total.at = getelementptr double, ptr %totals, i64 %index
store double %total, ptr %total.at
%next = add i64 %index, 1
%more = icmp slt i64 %next, %count
br i1 %more, label %each, label %end
end:
ret void
}}
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""
# More sums would not stay in registers, and the search for some would take most of the time to compile.
_MOST_CARRIED = 24


class Blocks:
    """The instructions of a loop, by when they run.

    Attributes:
        before: Once, first of all.
        run: Before each run, whose outputs go to `%target`, `%stride` apart.
        body: For each vector of rows, from `%row` on.
        otherwise: After that, unless the mask `goes_on` holds in every lane.
        rest: After either. Sums belong here, or their terms would have to be kept across the branch.
        after: Once, at the end.
    """

    def __init__(self) -> None:
        self.declared: dict[str, None] = {}
        self.before, self.run, self.body, self.otherwise, self.rest, self.after = (list[str]() for _ in range(6))
        self._kept = 0
        self.goes_on: str | None = None
        self._carried: dict[str, list[str]] = {name: [] for name in ("run_phis", "body_phis", "latch_phis", "between")}

    def column(self, index: int) -> str:
        """The name of a column's address in this run. Those that are not asked for may point anywhere."""
        name, ones = f"%column{index}", ", ".join(["double 1.0"] * LANES)
        self.before += [
            f"{name}.entry = getelementptr ptr, ptr %columns, i64 {index}",
            f"{name}.start = load ptr, ptr {name}.entry",
            f"{name}.end = getelementptr double, ptr {name}.start, i64 %whole",
            f"{name}.left = call {VECTOR} {_LOAD}(ptr {name}.end, i32 8, {MASK} %live, {VECTOR} <{ones}>)",
            f"{name}.padded = alloca {VECTOR}",
            f"store {VECTOR} {name}.left, ptr {name}.padded",
        ]
        self.run.append(f"{name} = select i1 %is_partial, ptr {name}.padded, ptr {name}.start")
        return name

    def carry(self, name: str, first: str, following: str, otherwise: str | None = None) -> str:
        """Defines a vector that each row hands to the next, and returns the name of its last value."""
        carried = self._carried
        if otherwise is not None:
            carried["latch_phis"].append(f"{name}.next = phi {VECTOR} [{following}, %body], [{otherwise}, %otherwise]")
            following = f"{name}.next"
        carried["run_phis"].append(f"{name}.first = phi {VECTOR} [{first}, %start], [{name}.last, %between]")
        carried["body_phis"].append(f"{name} = phi {VECTOR} [{name}.first, %run], [{following}, %latch]")
        carried["between"].append(f"{name}.last = select {MASK} %counted, {VECTOR} {following}, {VECTOR} {first}")
        return f"{name}.last"

    def total(self, name: str, vector: str) -> str:
        """Defines the sum of a vector's lanes, after the loop."""
        self.declared[f"declare double {_REDUCE}(double, {VECTOR})"] = None
        self.after.append(f"{name} = call reassoc double {_REDUCE}(double -0.0, {VECTOR} {vector})")
        return name

    def add_up(self, name: str, term: str, block: list[str]) -> str:
        """Adds a vector to a new sum in this block, and returns the name of its total."""
        more = f"{name}.more = fadd contract {VECTOR} {name}, {term}"
        if len(self._carried["between"]) < _MOST_CARRIED:
            block.append(more)
            return self.total(f"{name}.total", self.carry(name, "zeroinitializer", f"{name}.more"))
        block += [
            f"{name}.at = getelementptr {VECTOR}, ptr %sums, i64 {self._kept}",
            f"{name} = load {VECTOR}, ptr {name}.at",
            more,
            f"store {VECTOR} {name}.more, ptr {name}.at",
        ]
        self.after += [
            f"{name}.total.at = getelementptr double, ptr %totals, i64 {self._kept}",
            f"{name}.total = load double, ptr {name}.total.at",
        ]
        self._kept += 1
        return f"{name}.total"

    def text(self, stored: int) -> str:
        """For so many outputs with a value for each row."""
        if not self.body:
            return "\n".join([*self.declared, _HEAD, *self.before, *self.after, "ret void", "}"])
        masked = (
            f"declare {VECTOR} {_LOAD}(ptr, i32, {MASK}, {VECTOR})",
            f"declare void {_STORE}({VECTOR}, ptr, i32, {MASK})",
        )
        if self._kept:
            self.declared[_FOLD] = None
            self.before += [
                f"%sums = alloca {VECTOR}, i64 {self._kept}",
                f"%totals = alloca double, i64 {self._kept}",
                f"call void @llvm.memset.p0.i64(ptr %sums, i8 0, i64 {8 * LANES * self._kept}, i1 false)",
            ]
            fold = f"call void @fold(ptr %sums, ptr %totals, i64 {self._kept}, {MASK} %counted)"
            self._carried["between"].append(fold)
        branch = [
            f"%lanes = bitcast {MASK} {self.goes_on} to i{LANES}",
            f"%goes_on = icmp eq i{LANES} %lanes, -1",
            "br i1 %goes_on, label %latch, label %otherwise",
            "otherwise:",
            *self.otherwise,
        ]
        body = [*self.body, *(branch if self.goes_on else ()), "br label %latch"]
        blocks = {"before": self.before, "run": self.run, "body": body, "rest": self.rest, "after": self.after}
        return "\n".join([*self.declared, *masked, _HEAD]) + _FRAME.format(
            **{name: "\n".join(lines) for name, lines in (blocks | self._carried).items()},
            vector=VECTOR, mask=MASK, whole=WHOLE, load=_LOAD, store=_STORE, lanes=LANES, last_lane=LANES - 1,
            stored=stored, has_stored=int(stored > 0),
            numbers=", ".join(f"i64 {lane}" for lane in range(LANES)),
            trues=", ".join(["i1 true"] * LANES),
        )  # fmt: skip
