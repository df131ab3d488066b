"""Expression graph to LLVM IR: one loop that reads rows, computes, and writes rows.

Every kernel is `void f(i64* rows, double* scalars, i64 start, i64 stop)`, where `rows` holds
addresses. No name or text from a mission reaches the code: only numbers and table entries do.
"""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from stlc.ir.expr import Expr, node, var, walk
from stlc.ir.fields.field import Field, Lookup
from stlc.ir.operators import OPERATORS

KEY = var("key")  # the scalar that seeds a kernel's "random" variables, uniform on (-1, 1)
_EXPONENT = {32: (23, 127), 64: (52, 1023)}  # where a float's starts, and its bias


@dataclass(frozen=True)
class Layout:
    """The values that one pass of the loop works on."""

    element: str
    width: int

    @property
    def type(self) -> str:
        return self.of(self.element)

    @property
    def bits(self) -> int:
        return 32 if self.element == "float" else 64

    def of(self, element: str) -> str:
        return f"<{self.width} x {element}>" if self.width > 1 else element

    def literal(self, value: float) -> str:
        if self.element == "float":
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        return self.repeat(self.element, f"0x{struct.pack('>d', value).hex()}")

    def repeat(self, element: str, text: object) -> str:
        return f"splat ({element} {text})" if self.width > 1 else str(text)


SCALAR = Layout("double", 1)  # one sample of one trace
SERIES = Layout("double", 8)  # eight neighbouring samples of one trace; rows hold at least eight
LANES = Layout("float", 16)  # the same sample of sixteen rollouts


class Module(NamedTuple):
    text: str
    externals: dict[Field | Lookup, str]  # the symbol of each, to be resolved when the code is loaded


def emit(
    layout: Layout,
    reads: Mapping[Expr, int],
    shared: Mapping[Expr, int],
    scalars: Iterable[Expr],
    writes: Mapping[int, Expr],
) -> Module:
    """The module that stores each of `writes` in its row. A `shared` row has one float64 a sample."""
    if layout is not LANES:
        reads, shared = {**reads, **shared}, {}
    code = _Function(layout, reads, shared, scalars)
    targets: dict[Expr, list[int]] = {}
    for row, expr in writes.items():
        targets.setdefault(expr, []).append(row)
    for expr in walk(targets, lambda e: e.op not in OPERATORS):
        code.define(expr)
        for row in targets.get(expr, ()):
            value, place = code.wide(expr), code.address(row, layout)
            code.body.append(f"store {layout.type} {value}, ptr {place}, align 4")
    return Module(code.module(), code.externals)


class _Function:
    """What no lane or sample changes is computed in float64, and before the loop where it can be."""

    def __init__(
        self, layout: Layout, reads: Mapping[Expr, int], shared: Mapping[Expr, int], scalars: Iterable[Expr]
    ) -> None:
        self.layout, self.reads, self.shared = layout, reads, shared
        self.scalars = {leaf: index for index, leaf in enumerate(scalars)}
        self.entry: list[str] = []
        self.body: list[str] = []
        self.declarations: dict[str, None] = {}
        self.externals: dict[Field | Lookup, str] = {}
        self.looked_up: dict[tuple[Lookup, tuple[Expr, ...]], list[str]] = {}
        self.narrow: dict[Expr, str] = {}
        self.widened: dict[Expr, str] = {}
        self.static: set[Expr] = set()
        self.count = 0
        self.label = "loop"  # of the basic block that the body has reached

    def module(self) -> str:
        step = self.layout.width if self.layout is SERIES else 1
        lines = [
            *self.declarations,
            "define void @kernel(ptr noalias %rows, ptr noalias %scalars, i64 %start, i64 %stop) #0 {",
            "entry:",
            *self.entry,
            # The last pass steps back to end on `stop`, so there is no scalar remainder.
            f"%end = sub i64 %stop, {step}",
            "%last = call i64 @llvm.smax.i64(i64 %end, i64 0)",
            "%any = icmp slt i64 %start, %stop",
            "br i1 %any, label %loop, label %done",
            "loop:",
            f"%at = phi i64 [%start, %entry], [%next, %{self.label}]",
            "%i = call i64 @llvm.smin.i64(i64 %at, i64 %last)",
            *self.body,
            f"%next = add i64 %at, {step}",
            "%more = icmp slt i64 %next, %stop",
            "br i1 %more, label %loop, label %done",
            "done:",
            "ret void",
            "}",
            'attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }',
        ]
        return "\n".join(lines)

    def add(self, block: list[str], instruction: str) -> str:
        self.count += 1
        block.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def address(self, row: int, layout: Layout) -> str:
        slot = self.add(self.body, f"getelementptr ptr, ptr %rows, i64 {row}")
        base = self.add(self.body, f"load ptr, ptr {slot}")
        unit = layout.type if layout is LANES else layout.element
        return self.add(self.body, f"getelementptr {unit}, ptr {base}, i64 %i")

    def define(self, expr: Expr) -> None:
        if expr in self.narrow or expr in self.widened:
            return
        if expr in self.reads:
            place = self.address(self.reads[expr], self.layout)
            self.widened[expr] = self.add(self.body, f"load {self.layout.type}, ptr {place}, align 4")
        elif expr in self.shared:
            place = self.address(self.shared[expr], SCALAR)
            self.narrow[expr] = self.add(self.body, f"load double, ptr {place}")
        elif expr.op == "result":
            self.repeat(expr.args[0])
        elif expr.kind == "random":
            self.widened[expr] = self.random(expr.data[1])
        elif expr.op == "const":
            self.narrow[expr], self.widened[expr] = SCALAR.literal(expr.data), self.layout.literal(expr.data)
            self.static.add(expr)
        elif expr.op == "data":
            self.narrow[expr] = self.external(expr.data, "@{} = external global double")
            self.static.add(expr)
        elif expr.op not in OPERATORS:
            slot = self.add(self.entry, f"getelementptr double, ptr %scalars, i64 {self.scalars[expr]}")
            self.narrow[expr] = self.add(self.entry, f"load double, ptr {slot}")
            self.static.add(expr)
        elif all(arg in self.narrow for arg in expr.args):
            if self.static.issuperset(expr.args):
                self.static.add(expr)
            self.narrow[expr] = self.operate(expr, SCALAR, [self.narrow[arg] for arg in expr.args])
        elif OPERATORS[expr.op].lookup:
            self.widened[expr] = self.look_up(expr, self.layout)
        else:
            self.widened[expr] = self.operate(expr, self.layout, [self.wide(arg) for arg in expr.args])

    def repeat(self, loop: Expr) -> None:
        """An inner loop, as `expr.repeated` builds it. It runs at least once."""
        size = loop.data
        count, initial, following = loop.args[0], loop.args[1 : 1 + size], loop.args[1 + size :]
        self.define_all([count, *initial])
        first, before = [self.wide(expr) for expr in initial], self.label
        self.label = name = f"inner{self.count}"
        self.body += [f"br label %{name}", f"{name}:"]
        head = len(self.body)
        self.widened |= {var("carried", index): f"%{name}.{index}" for index in range(size)}
        self.define_all(following)
        last = [self.wide(expr) for expr in following]
        passes = self.add(self.body, f"fadd double %{name}.passes, 1.0")
        more = self.add(self.body, f"fcmp olt double {passes}, {self.narrow[count]}")
        self.body += [f"br i1 {more}, label %{name}, label %{name}.done", f"{name}.done:"]
        self.label = f"{name}.done"
        phis = [f"%{name}.passes = phi double [0.0, %{before}], [{passes}, %{name}]"]
        for index, (start, end) in enumerate(zip(first, last)):
            phis.append(f"%{name}.{index} = phi {self.layout.type} [{start}, %{before}], [{end}, %{name}]")
            self.widened[node("result", (loop,), index)] = end
        self.body[head:head] = phis

    def define_all(self, roots: Iterable[Expr]) -> None:
        for expr in walk(roots, lambda e: e.op not in OPERATORS):
            self.define(expr)

    def block(self, expr: Expr) -> list[str]:
        return self.entry if expr in self.static else self.body

    def wide(self, expr: Expr) -> str:
        if expr not in self.widened:
            value = self.narrow[expr]
            if self.layout is LANES:
                value = self.add(self.block(expr), f"fptrunc double {value} to float")
            self.widened[expr] = self.broadcast(self.block(expr), self.layout.element, value)
        return self.widened[expr]

    def broadcast(self, block: list[str], element: str, value: str) -> str:
        if self.layout is SCALAR:
            return value
        vector, places = self.layout.of(element), self.layout.of("i32")
        first = self.add(block, f"insertelement {vector} poison, {element} {value}, i32 0")
        return self.add(block, f"shufflevector {vector} {first}, {vector} poison, {places} zeroinitializer")

    def operate(self, expr: Expr, layout: Layout, args: list[str]) -> str:
        code, kind, integers = OPERATORS[expr.op].code, layout.type, layout.of(f"i{layout.bits}")
        flags = "nsz contract" if layout is LANES else ""  # float64 rounds as NumPy does
        fraction, bias = (layout.repeat(f"i{layout.bits}", n) for n in _EXPONENT[layout.bits])
        add = partial(self.add, self.block(expr))

        def select(left: str, right: str, then: str, otherwise: str) -> str:
            holds = add(f"fcmp olt {kind} {left}, {right}")
            return add(f"select {layout.of('i1')} {holds}, {kind} {then}, {kind} {otherwise}")

        def call(name: str, kind: str, args: list[str]) -> str:
            parameters = ", ".join([kind] * len(args))
            self.declarations[f"declare {kind} @{name}({parameters}) nounwind memory(none)"] = None
            return add(f"call nsz {kind} @{name}({', '.join(f'{kind} {arg}' for arg in args)})")

        match code.split("."):
            case ["select"]:
                return select(*args)
            case ["lookup"]:
                return self.look_up(expr, layout)
            case ["element"]:
                place = add(f"getelementptr double, ptr {args[0]}, i64 {int(expr.args[1].data)}")
                return add(f"load double, ptr {place}")
            case ["frozen"]:
                return args[0]
            case ["sign"]:
                minus_one, zero, one = map(layout.literal, (-1, 0, 1))
                return select(zero, args[0], one, select(args[0], zero, minus_one, args[0]))
            case ["exp2"]:
                biased = add(f"add {integers} {add(f'fptosi {kind} {args[0]} to {integers}')}, {bias}")
                return add(f"bitcast {integers} {add(f'shl {integers} {biased}, {fraction}')} to {kind}")
            case ["exponent"]:
                biased = add(f"lshr {integers} {add(f'bitcast {kind} {args[0]} to {integers}')}, {fraction}")
                return add(f"sitofp {integers} {add(f'sub {integers} {biased}, {bias}')} to {kind}")
            case ["llvm", _]:
                vector = f"v{layout.width}" * (layout.width > 1)
                return call(f"{code}.{vector}f{layout.bits}", kind, args)
            case ["libm", name] if layout is SCALAR:
                return call(name, kind, args)
            case ["libm", name]:
                result, element = "poison", layout.element
                for lane in range(layout.width):
                    parts = [add(f"extractelement {kind} {arg}, i32 {lane}") for arg in args]
                    value = call(name + "f" * (layout is LANES), element, parts)
                    result = add(f"insertelement {kind} {result}, {element} {value}, i32 {lane}")
                return result
        return add(f"{code} {flags} {kind} {', '.join(args)}")

    def external(self, target: Field | Lookup, declaration: str) -> str:
        """Named by its place, so that other data needs no other code."""
        name = self.externals.setdefault(target, f"external{len(self.externals)}")
        self.declarations[declaration.format(name)] = None
        return f"@{name}"

    def look_up(self, expr: Expr, layout: Layout) -> str:
        """One call, in float64, serves every lane and every operator that takes a result of it."""
        operator = OPERATORS[expr.op]
        assert operator.lookup
        lookup, result = operator.lookup
        add, doubles = partial(self.add, self.block(expr)), layout.of("double")
        if (lookup, expr.args) not in self.looked_up:
            data, *arguments = expr.args
            count = len(arguments) + lookup.results
            buffer = self.add(self.entry, f"alloca double, i64 {count * layout.width}")
            rows = [add(f"getelementptr double, ptr {buffer}, i64 {i * layout.width}") for i in range(count)]
            for argument, row in zip(arguments, rows):
                value = self.narrow[argument] if layout is SCALAR and argument in self.narrow else None
                value = value or self.in_float64(self.block(expr), argument)
                self.block(expr).append(f"store {doubles} {value}, ptr {row}, align 8")
            function = self.external(lookup, "declare void @{}(ptr, ptr, i64) nounwind")
            call = f"call void {function}(ptr {self.narrow[data]}, ptr {buffer}, i64 {layout.width})"
            self.block(expr).append(call)
            results = [add(f"load {doubles}, ptr {row}, align 8") for row in rows[len(arguments) :]]
            self.looked_up[lookup, expr.args] = results
        value = self.looked_up[lookup, expr.args][result]
        return add(f"fptrunc {doubles} {value} to {layout.type}") if layout is LANES else value

    def in_float64(self, block: list[str], expr: Expr) -> str:
        """An offset that all lanes share is added in float64, so that map coordinates keep their digits."""
        doubles = self.layout.of("double")
        if self.layout is not LANES:
            return self.wide(expr)
        if expr in self.narrow:
            return self.broadcast(block, "double", self.narrow[expr])
        if expr.op in ("add", "sub") and any(arg in self.narrow for arg in expr.args):
            left, right = (self.in_float64(block, arg) for arg in expr.args)
            return self.add(block, f"f{expr.op} {doubles} {left}, {right}")
        return self.add(block, f"fpext {LANES.type} {self.wide(expr)} to {doubles}")

    def random(self, stream: int) -> str:
        """A hash of the key, sample, stream and lane, so that no thread's order changes a draw."""
        add, words, each = partial(self.add, self.body), LANES.of("i32"), partial(LANES.repeat, "i32")

        def mix(kind: str, value: str, *rounds: tuple[object, object]) -> str:
            for shift, factor in rounds:
                folded = add(f"xor {kind} {value}, {add(f'lshr {kind} {value}, {shift}')}")
                value = add(f"mul {kind} {folded}, {factor}")
            return value

        if KEY not in self.narrow:
            self.define(KEY)
        key = self.add(self.entry, f"fptoui double {self.narrow[KEY]} to i64")
        key = self.add(self.entry, f"mul i64 {key}, {0x9E3779B97F4A7C15}")
        # SplitMix64's rounds give each sample a word, and Wellons's lowbias32 spreads it over the lanes.
        word = mix("i64", add(f"add i64 {key}, %i"), (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
        word = add(f"trunc i64 {add(f'lshr i64 {word}, 32')} to i32")
        counters = ", ".join(f"i32 {(stream * 16 + lane) * 0x9E3779B9 % 2**32}" for lane in range(16))
        word = add(f"add {words} {self.broadcast(self.body, 'i32', word)}, <{counters}>")
        word = mix(words, word, (each(16), each(0x7FEB352D)), (each(15), each(0x846CA68B)))
        odd = add(f"or {words} {add(f'ashr {words} {word}, {each(7)}')}, {each(1)}")  # never 0 or ±1
        value = add(f"sitofp {words} {odd} to {LANES.type}")
        return add(f"fmul {LANES.type} {value}, {LANES.literal(2.0**-24)}")
