"""What zoo-problems offers to the registry."""

from zoo_core.plugin import Problem, hookimpl

SUMMARIES = {
    "chains": {
        "chain-walk": "A slippery chain with two rewarding states, from the LSPI paper",
        "random-walk": "A corridor that pays -1 at one end and 1 at the other, for prediction",
        "boyan-chain": "A chain whose values four features represent exactly, for prediction",
    },
    "counterexamples": {
        "baird": "Seven states on which off-policy TD diverges",
        "plateau": "Two states on which the plain policy gradient stalls",
    },
    "garnet": {"garnet": "A random sparse MDP with random features"},
    "gridworld": {"gridworld": "A slippery grid of walls, pits and goals, in any layout"},
    "inventory": {"inventory": "Ordering stock for a random demand, with action masks"},
    "sepsis": {
        "icu-sepsis": "Sepsis treatment, estimated from hospital records; for research, not care"
    },
    "pendulum": {
        "pendulum-balance": "Keep a pendulum upright with three noisy forces, from the LSPI paper"
    },
    "car_on_the_hill": {
        "car-on-the-hill": "Swing a weak car up a hill without speeding, from the tree FQI paper"
    },
    "mountain_car": {"mountain-car": "Gymnasium's MountainCar-v0, able to step from any state"},
}
"""By module. The class of `chain-walk` is `ChainWalk`."""
PROBLEMS = [
    Problem(name, f"zoo_problems.{module}:{name.title().replace('-', '')}", summary)
    for module, summaries in SUMMARIES.items()
    for name, summary in summaries.items()
]


@hookimpl
def zoo_mdps() -> list[Problem]:
    """The reference MDPs."""
    return PROBLEMS
