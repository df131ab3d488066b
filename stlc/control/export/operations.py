"""An expression graph as C statements. Each operator is printed from its `code` in the operator table."""

import math
from collections.abc import Mapping, Sequence

from stlc.errors import StlcError
from stlc.ir.expr import Expr, walk
from stlc.ir.operators import OPERATORS

# The codes that are not the name of a function in math.h. Arguments are always plain operands.
FORMS = {
    "fadd": "{0} + {1}",
    "fsub": "{0} - {1}",
    "fmul": "{0} * {1}",
    "fdiv": "{0} / {1}",
    "fneg": "-{0}",
    "frozen": "{0}",
    "select": "{0} < {1} ? {2} : {3}",
    "sign": "{0} > 0.0 ? 1.0 : {0} < 0.0 ? -1.0 : {0}",
    "llvm.minimum": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "llvm.maximum": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "llvm.minnum": "fmin({0}, {1})",
    "llvm.maxnum": "fmax({0}, {1})",
    "exp2": "exp2({0})",
    "exponent": "logb({0})",
}


def literal(value: float) -> str:
    """It reads back as the same double."""
    if math.isnan(value):
        return "(double)NAN"
    text = "HUGE_VAL" if math.isinf(value) else repr(abs(float(value)))
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def statements(outputs: Sequence[Expr], leaves: Mapping[Expr, str]) -> list[str]:
    """They fill `out`. A variable is used again once its value is dead, which keeps the stack small."""
    order = walk(outputs)
    last_reader = {arg: expr for expr in order for arg in expr.args}
    places: dict[Expr, list[int]] = {}
    for place, expr in enumerate(outputs):
        places.setdefault(expr, []).append(place)

    names, lines = dict(leaves), []
    free: list[str] = []
    declared = 0
    for expr in order:
        if expr.op == "const":
            names[expr] = literal(expr.data)
        elif expr.args:
            value = _operation(expr, [names[arg] for arg in expr.args])
            free += [names[arg] for arg in dict.fromkeys(expr.args) if arg.args and last_reader[arg] is expr]
            if free:
                names[expr] = free.pop()
                lines.append(f"{names[expr]} = {value};")
            else:
                names[expr], declared = f"v{declared}", declared + 1
                lines.append(f"double {names[expr]} = {value};")
        lines += [f"out[{place}] = {names[expr]};" for place in places.get(expr, ())]
    return lines


def _operation(expr: Expr, operands: list[str]) -> str:
    operator = OPERATORS[expr.op]
    if operator.code in FORMS:
        return FORMS[operator.code].format(*operands)
    if operator.code.startswith(("llvm.", "libm.")):
        return f"{operator.code.partition('.')[2]}({', '.join(operands)})"
    if operator.lookup and operator.arity == 3:
        lookup, result = operator.lookup
        return f"{lookup.name}({', '.join(operands)}, {result})"
    raise StlcError(f"the policy uses `{expr.op}`, which has no form in C")
