"""What zoo-pessimistic offers to the registry."""

from functools import partial

from zoo_core.plugin import Algorithm, Budget, Kind, hookimpl

pessimistic = partial(Algorithm, family="pessimistic")
tabular = partial(pessimistic, access={"dataset": Budget(iterations=1000)}, observations="finite")
QUICK = {"hidden": [16], "batch_size": 32, "updates": 12, "iterations": 12, "learning_rate": 0.03}
neural = partial(
    pessimistic,
    access={"dataset": Budget(iterations=40)},
    actions=("discrete", "continuous"),
    devices=("cpu", "cuda"),
    quick=QUICK | {"tau": 0.3},
    reserve=True,
)

ALGORITHMS = [
    tabular(
        "vi-lcb",
        "zoo_pessimistic.vi_lcb:VILCB",
        "Value iteration on a log's counts, with a penalty on what was rarely tried",
        pessimism={"penalty": (0.5, 2.0)},
    ),
    pessimistic(
        "pevi",
        "zoo_pessimistic.pevi:PEVI",
        "Linear fitted value iteration, with a penalty on what lies outside the log's features",
        access={"dataset": Budget(iterations=100_000)},
        pessimism={"penalty": (0.2, 1.5)},
    ),
    pessimistic(
        "fqi-lcb",
        "zoo_pessimistic.fqi_lcb:FQILCB",
        "Fitted Q-iteration by boosted trees or any regressor, less a penalty for thin evidence",
        access={"dataset": Budget(iterations=40)},
        quick={"regressor": {"kind": "boosted-trees", "rounds": 5, "shrinkage": 0.8}},
        pessimism={"penalty": (0.4, 2.5)},
    ),
    tabular(
        "spibb",
        "zoo_pessimistic.spibb:SPIBB",
        "Improves on the logged policy only where the log has enough evidence",
        pessimism={"min_count": (7, 60)},
    ),
    neural(
        "cql",
        "zoo_pessimistic.cql:CQL",
        "Q-learning that pushes down the values of actions that the log lacks",
        pessimism={"conservatism": (0.05, 0.5)},
    ),
    neural(
        "iql",
        "zoo_pessimistic.iql:IQL",
        "Learns values from logged actions alone, and clones the better ones",
        pessimism={"sharpness": (0.5, 3.0)},
        quick=QUICK | {"tau": 0.3, "expectile": 0.9, "sharpness": 5.0},
    ),
    neural(
        "td3-bc",
        "zoo_pessimistic.td3_bc:TD3BC",
        "A deterministic actor that maximises its critics while held near the logged actions",
        actions=("continuous",),
        pessimism={"boldness": (0.4, 1.3)},
    ),
    neural(
        "rebrac",
        "zoo_pessimistic.rebrac:ReBRAC",
        "TD3+BC with deeper networks, LayerNorm in the critics and a penalty in their targets",
        actions=("continuous",),
        pessimism={"boldness": (0.4, 1.3)},
    ),
    neural(
        "bc",
        "zoo_pessimistic.bc:BC",
        "Copies the logged actions: the baseline for learning from a log",
        actions=("discrete", "multi-discrete", "continuous"),
        goal="imitation",
        quick=QUICK,
    ),
]


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The pessimistic family."""
    return ALGORITHMS


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The pieces of the policies of PEVI and FQI-LCB."""
    return [
        Kind("lower-bound", "zoo_pessimistic.ellipsoids:LowerBound"),
        Kind("penalised", "zoo_pessimistic.support:Penalised"),
    ]
