"""Arithmetic that cannot fail.

Both engines raise on integer overflow and division by zero. PostgreSQL also raises where a double overflows, or
underflows to zero. So a result is NULL from about 8e307 up, and a product below about 1e-304 is zero.
"""

from collections.abc import Callable

from dpcloak.engines.remote.syntax import Syntax, big, within

_LEAST = big(f"'{-(2**63)}'")
_MOST = "9.223372036854e18"
"""Below 2^63 by more than a double's rounding."""
Operation = Callable[..., str]


def _checked(sign: str) -> Operation:
    return lambda s, a, b: f"CASE WHEN abs({s.real(a)} {sign} {s.real(b)}) < {_MOST} THEN {a} {sign} {b} END"


def _added(sign: str) -> Operation:
    return lambda s, a, b: f"CASE WHEN abs({a}) < 8e307 AND abs({b}) < 8e307 THEN {a} {sign} {b} END"


def _by_size(logarithm: str, result: str) -> str:
    return f"WHEN {logarithm} < -700 THEN 0 WHEN {logarithm} < 709 THEN {result} END"


def _moderate(*values: str) -> str:
    return " AND ".join(within(f"abs({value})", "1e-150", "1e150") for value in values)


def _multiply(s: Syntax, a: str, b: str) -> str:
    safe = f"({_moderate(a, b)}) OR {a} = 0 OR {b} = 0"
    return f"CASE WHEN {safe} THEN {a} * {b} {_by_size(f'ln(abs({a})) + ln(abs({b}))', f'{a} * {b}')}"


def _divide(s: Syntax, a: str, b: str) -> str:
    rest = _by_size(f"ln(abs({a})) - ln(abs({b}))", f"{a} / {b}")
    return f"CASE WHEN {b} = 0 THEN NULL WHEN ({_moderate(a, b)}) OR {a} = 0 THEN {a} / {b} {rest}"


def _remainder(s: Syntax, a: str, b: str) -> str:
    return (
        f"CASE WHEN abs({a}) < abs({b}) THEN {a} "
        f"WHEN {_moderate(a, b)} THEN {a} - {b} * {s.whole('trunc', f'({a} / {b})')} END"
    )


def _power(s: Syntax, a: str, b: str) -> str:
    return (
        f"CASE WHEN {a} IS NULL OR {b} IS NULL OR abs({b}) > 1e150 THEN NULL "
        f"WHEN {a} = 0 THEN CASE WHEN {b} > 0 THEN 0 WHEN {b} = 0 THEN 1 END "
        f"WHEN {a} < 0 AND {b} <> {s.whole('trunc', b)} THEN NULL WHEN abs({b}) < 1e-150 THEN 1 "
        + _by_size(f"{b} * ln(abs({a}))", f"power({a}, {b})")
    )


def rounded(s: Syntax, a: str, places: int) -> str:
    """Halves go away from zero."""
    unit, (there, back) = s.double(10.0 ** abs(places)), "*/" if places >= 0 else "/*"
    whole = s.whole("trunc", f"({a} {there} {unit} + sign({a}) / 2)")
    return (
        f"CASE WHEN abs({a}) >= {s.double(2.0**52 / 10.0**places)} THEN {a} "
        f"WHEN abs({a}) < {s.double(0.25 / 10.0**places)} THEN 0 ELSE {whole} {back} {unit} END"
    )


def rounded_int(s: Syntax, a: str, places: int) -> str:
    return a if places >= 0 else s.narrowed(f"round(CAST({a} AS {s.wide_type}) + 0, {places})")


def to_int(s: Syntax, a: str) -> str:
    return f"CASE WHEN abs({a}) < {_MOST} THEN {s.nearest(a)} END"


ON_INTS: dict[str, Operation] = {
    "add": _checked("+"),
    "subtract": _checked("-"),
    "multiply": _checked("*"),
    "negate": lambda s, a: f"CASE WHEN {a} > {_LEAST} THEN - {a} END",
    "abs": lambda s, a: f"CASE WHEN {a} > {_LEAST} THEN abs({a}) END",
    "quotient": lambda s, a, b: (
        f"CASE WHEN {b} <> 0 AND ({b} <> -1 OR {a} > {_LEAST}) THEN {s.quotient(a, b)} END"
    ),
    "modulo": lambda s, a, b: f"CASE WHEN {b} <> 0 AND ({b} <> -1 OR {a} > {_LEAST}) THEN {a} % {b} END",
    "sign": lambda s, a: big(f"sign({s.real(a)})"),
}
ON_FLOATS: dict[str, Operation] = {
    "add": _added("+"),
    "subtract": _added("-"),
    "multiply": _multiply,
    "divide": _divide,
    "modulo": _remainder,
    "power": _power,
    "negate": lambda s, a: f"- {a}",
    "abs": lambda s, a: f"abs({a})",
    "floor": lambda s, a: s.whole("floor", a),
    "ceil": lambda s, a: s.whole("ceil", a),
    "trunc": lambda s, a: s.whole("trunc", a),
    "sqrt": lambda s, a: f"CASE WHEN {a} >= 0 THEN sqrt({a}) END",
    "exp": lambda s, a: f"CASE {_by_size(a, f'exp({a})')}",
    "ln": lambda s, a: f"CASE WHEN {a} > 0 THEN ln({a}) END",
    "log10": lambda s, a: f"CASE WHEN {a} > 0 THEN log10({a}) END",
    "log2": lambda s, a: f"CASE WHEN {a} > 0 THEN {s.log2(a)} END",
}
