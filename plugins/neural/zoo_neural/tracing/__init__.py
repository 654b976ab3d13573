"""Runs a function of plain torch at compiled speed.

The path of a call is `calls`, `trace`, `recording`, `tape` and `program`: the function is run once,
each of torch's operations becomes steps on a tape, and those are laid out for `zoo_neural.loop`.
`rules` and `decompositions` list the operations. `reads` and `watch` notice when a trace is stale.
`fusing` saves passes over the memory, and `placement` gives addresses. For more cores, `scheduling`
deals out the steps by their `dependencies`, `threads` runs them, and `lanes` runs whole epochs.
"""

from zoo_neural.tracing.calls import Traced, traced
from zoo_neural.tracing.eager import seeded
from zoo_neural.tracing.lanes import side_by_side

__all__ = ["Traced", "seeded", "side_by_side", "traced"]
