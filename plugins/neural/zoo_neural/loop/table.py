"""The layout of a table: a row of int64 for each operation.

A row holds its operation, the sizes of four axes, and four operands `out, x, y, z`. An operand is
an address and a stride for each axis, all in bytes. The last axis is the one that fills vectors.
Some strides of a product are `LISTED`: in their place is the address of an offset for each index.
"""

AXES, OPERANDS = 4, 4
ROW = 1 + AXES + OPERANDS * (1 + AXES)
DEPTH = 256
"""The most terms that a row may sum for each entry of a matrix product."""
FEW_ROWS = 4
"""A product with fewer repays no copy of y."""
LISTED = {(0, 2), (1, 1), (1, 2), (3, 2)}
"""Each is an operand and an axis: the rows of `out`, x and z, and the terms of x."""
OUT, X = 1 + AXES, 2 * (1 + AXES)
"""Where the addresses of a row's first two operands lie."""

ELEMENTWISE = (
    *("copy", "add_product", "mul", "div", "minimum", "maximum", "lerp", "where", "above"),
    *("lt", "le", "eq", "ne", "abs", "floor", "trunc", "rint", "sqrt", "pow", "sin", "cos"),
    *("exp", "expm1", "log", "log1p", "erf", "tanh", "sigmoid", "tanh_gradient"),
)
GATES = ("above", "tanh_gradient")
"""The gradients of activations. Of a product, they take z as their second operand."""
PRODUCTS = ("product", *(f"{name}_of_product" for name in ("relu", *GATES)))
SPECIAL = (
    *("adam", "dot", "largest", "move", "post", "wait"),
    *("take", "put", "put_add", "within", "count"),
)
CODES = {name: code for code, name in enumerate(ELEMENTWISE + PRODUCTS + SPECIAL)}
