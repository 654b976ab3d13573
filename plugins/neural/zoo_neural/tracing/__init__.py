"""Runs a function of plain torch at compiled speed.

The path of a call is `calls`, `trace`, `recording`, `tape` and `program`: the function is run once,
each of torch's operations becomes steps on a tape, and those are laid out for `zoo_neural.loop`.
`rules` and `decompositions` list the operations. `reads` and `watch` notice when a trace is stale.
"""

from zoo_neural.tracing.calls import Traced, traced
from zoo_neural.tracing.eager import seeded

__all__ = ["Traced", "seeded", "traced"]
