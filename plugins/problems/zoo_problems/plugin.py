"""What zoo-problems offers to the registry."""

from zoo_core.plugin import Problem, hookimpl

PROBLEMS = [
    Problem(
        "chain-walk",
        "zoo_problems.chains:ChainWalk",
        "A slippery chain with two rewarding states, from the LSPI paper",
    ),
    Problem(
        "random-walk",
        "zoo_problems.chains:RandomWalk",
        "A corridor that pays -1 at one end and 1 at the other, for prediction",
    ),
    Problem(
        "boyan-chain",
        "zoo_problems.chains:BoyanChain",
        "A chain whose values four features represent exactly, for prediction",
    ),
    Problem(
        "baird",
        "zoo_problems.counterexamples:Baird",
        "Seven states on which off-policy TD diverges",
    ),
    Problem(
        "plateau",
        "zoo_problems.counterexamples:Plateau",
        "Two states on which the plain policy gradient stalls",
    ),
    Problem("garnet", "zoo_problems.garnet:Garnet", "A random sparse MDP with random features"),
    Problem(
        "gridworld",
        "zoo_problems.gridworld:Gridworld",
        "A slippery grid of walls, pits and goals, in any layout",
    ),
    Problem(
        "inventory",
        "zoo_problems.inventory:Inventory",
        "Ordering stock for a random demand, with action masks",
    ),
    Problem(
        "icu-sepsis",
        "zoo_problems.sepsis:IcuSepsis",
        "Sepsis treatment, estimated from hospital records; for research, not care",
    ),
    Problem(
        "pendulum-balance",
        "zoo_problems.pendulum:PendulumBalance",
        "Keep a pendulum upright with three noisy forces, from the LSPI paper",
    ),
    Problem(
        "car-on-the-hill",
        "zoo_problems.car_on_the_hill:CarOnTheHill",
        "Swing a weak car up a hill without speeding, from the tree FQI paper",
    ),
    Problem(
        "mountain-car",
        "zoo_problems.mountain_car:MountainCar",
        "Gymnasium's MountainCar-v0, able to step from any state",
    ),
]


@hookimpl
def zoo_mdps() -> list[Problem]:
    """The reference MDPs."""
    return PROBLEMS
