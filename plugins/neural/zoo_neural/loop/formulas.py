"""The elementwise operations, on vectors. Each is within a few roundings of torch's."""

import math
from collections.abc import Callable
from typing import Any

from zoo_neural.loop.vectors import FLOAT, INT, Value

LN2_HIGH = 0.693359375
"""Its products with small integers are exact."""
LN2_LOW = math.log(2) - LN2_HIGH
ERF = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Abramowitz and Stegun, 7.1.26."""
TANH = (
    (1.0, 0.133839801, 3.49899614e-3, 2.0661264e-5, 1.34198226e-8),
    (1.0, 0.46717301, 2.58902069e-2, 3.29103845e-4, 7.80472988e-7),
)
"""Fitted for the least relative error up to 9, which is 2e-8."""


def _polynomial(x: Value, coefficients: Any) -> Any:
    first, *rest = coefficients
    return first + x * _polynomial(x, rest) if rest else first


def _split_exp(x: Value) -> tuple[Value, Value]:
    """2ⁿ and eʳ - 1, where x = n log 2 + r. The first is 0 for n = -127."""
    biased = x * (1 / math.log(2)) + (2.0**23 + 127)  # The sum is rounded to a whole number.
    n = biased - (2.0**23 + 127)
    r = x - n * LN2_HIGH - n * LN2_LOW
    power = (biased.cast("bitcast", INT) << 23).cast("bitcast", FLOAT)
    return power, r + r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])


def exp(x: Value) -> Value:
    """With half the power of two, so that only what overflows float32 is infinite."""
    power, rest = _split_exp(x.at_least(-88.0).at_most(88.73))
    largest = power == math.inf
    return largest.where(2.0**127, power) * (rest + 1.0) * largest.where(2.0, x.like(1.0))


def expm1(x: Value) -> Value:
    """Exact for small x."""
    power, rest = _split_exp(x.at_least(-88.0).at_most(88.0))
    return (x > 88.0).where(exp(x), power * rest + (power - 1.0))


def tanh(x: Value) -> Value:
    """x P(x²) / Q(x²). Beyond 9, it rounds to 1."""
    above, below = (_polynomial((x * x).at_most(81.0), each) for each in TANH)
    quotient: Value = x * above / below
    return quotient.at_least(-1.0).at_most(1.0)


def log(x: Value) -> Value:
    """n log 2 + 2 artanh((m - 1) / (m + 1)), where x = 2ⁿ m and m is near 1."""
    bits = x.cast("bitcast", INT)
    exponent = (bits - 0x3F3504F3) >> 23  # Those are the bits of √½.
    m, n = (bits - (exponent << 23)).cast("bitcast", FLOAT), exponent.cast("sitofp", FLOAT)
    s = (m - 1.0) / (m + 1.0)
    usual = n * math.log(2) + s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    unusual = (x == 0.0).where(-math.inf, (x < 0.0).where(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).where(usual, unusual)


def log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    u = x + 1.0
    return ((u == 1.0) | (u == math.inf)).where(x, log(u) * (x / (u - 1.0)))


def erf(x: Value) -> Value:
    """Taylor's series near zero, where the other formula cancels."""
    t = 1.0 / (1.0 + 0.3275911 * x.apply("fabs"))
    far = (1.0 - t * _polynomial(t, ERF) * exp(0.0 - x * x)).apply("copysign", x)
    terms = [(-1) ** k / math.factorial(k) / (k + 0.5) / math.sqrt(math.pi) for k in range(6)]
    return (x * x < 0.25).where(x * _polynomial(x * x, terms), far)


def maximum(x: Value, y: Value) -> Value:
    """NaN spreads."""
    return ((x > y) | (x != x)).where(x, y)


def _number(condition: Value) -> Value:
    return condition.cast("uitofp", FLOAT)


FORMULAS: dict[str, Callable[[Value, Value, Value], Value]] = {
    "copy": lambda x, y, z: x,
    "add_product": lambda x, y, z: x + y * z,
    "mul": lambda x, y, z: x * y,
    "div": lambda x, y, z: x / y,
    "minimum": lambda x, y, z: ((x < y) | (x != x)).where(x, y),
    "maximum": lambda x, y, z: maximum(x, y),
    "lerp": lambda x, y, z: (z < 0.5).where(x + z * (y - x), y - (1.0 - z) * (y - x)),
    "where": lambda x, y, z: (x != 0.0).where(y, z),
    "above": lambda x, y, z: (y <= z).where(0.0, x),
    "lt": lambda x, y, z: _number(x < y),
    "le": lambda x, y, z: _number(x <= y),
    "eq": lambda x, y, z: _number(x == y),
    "ne": lambda x, y, z: _number(x != y),
    "abs": lambda x, y, z: x.apply("fabs"),
    "floor": lambda x, y, z: x.apply("floor"),
    "trunc": lambda x, y, z: x.apply("trunc"),
    "rint": lambda x, y, z: x.apply("rint"),
    "sqrt": lambda x, y, z: x.apply("sqrt"),
    "pow": lambda x, y, z: x.apply("pow", y),
    "sin": lambda x, y, z: x.apply("sin"),
    "cos": lambda x, y, z: x.apply("cos"),
    "exp": lambda x, y, z: exp(x),
    "expm1": lambda x, y, z: expm1(x),
    "log": lambda x, y, z: log(x),
    "log1p": lambda x, y, z: log1p(x),
    "erf": lambda x, y, z: erf(x),
    "tanh": lambda x, y, z: tanh(x),
    "sigmoid": lambda x, y, z: 1.0 / (1.0 + exp(0.0 - x)),
    "tanh_gradient": lambda x, y, z: x * (1.0 - y * y),
}
