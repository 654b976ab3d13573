"""The layout of a table: a row of int64 for each operation.

A row holds its operation, the sizes of four axes, and four operands `out, x, y, z`. An operand is
an address and a stride for each axis, all in bytes. The last axis is the one that fills vectors.
"""

AXES, OPERANDS = 4, 4
ROW = 1 + AXES + OPERANDS * (1 + AXES)
DEPTH = 256
"""The most terms that a row may sum for each entry of a matrix product."""

ELEMENTWISE = (
    *("copy", "add_product", "mul", "div", "minimum", "maximum", "lerp", "where", "above"),
    *("lt", "le", "eq", "ne", "abs", "floor", "trunc", "rint", "sqrt", "pow", "sin", "cos"),
    *("exp", "expm1", "log", "log1p", "erf", "tanh", "sigmoid", "tanh_gradient"),
)
SPECIAL = ("dot", "largest", "product", "take", "put", "put_add", "within", "adam", "count", "move")
CODES = {name: code for code, name in enumerate(ELEMENTWISE + SPECIAL)}
