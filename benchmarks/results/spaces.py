"""No row has a preset. Returns are means over 100 episodes, or fewer long ones. DoorKey is given
the [`--wrap`](your-own-environment.md#wrappers) that drops its text, and an episode of it pays
at most about 0.97. The defaults for [pictures](networks.md#pictures) were chosen on these two
games and on MinAtar's SpaceInvaders, with other seeds. In `suppliers`, a Dict action has a masked
choice and a quantity. Its row gives the mean return of 1,000 episodes as a share of the optimum,
which is found by dynamic programming.
"""

from benchmarks.results import Case
from benchmarks.results._suppliers import Suppliers, optimum

TITLE = "Pictures and mixed actions"


def share_of_optimum(seed: int) -> float:
    """Of `ppo` with its defaults."""
    name = f"{Suppliers.__module__}:{Suppliers.__name__}"
    return (
        Case("ppo", name, options={"steps": 200_000, "eval_episodes": 1000}).run(seed) / optimum()
    )


CASES = [
    Case(
        "ppo",
        "MinAtar/Breakout-v1",
        "2M steps",
        {"steps": 2_000_000},
        seeds=3,
        at_least=15,
    ),
    Case(
        "ppo",
        "MiniGrid-DoorKey-5x5-v0",
        "200k steps",
        {"steps": 200_000, "wrap": "FilterObservation(['direction', 'image'])"},
        seeds=3,
        at_least=0.9,
    ),
    Case(
        "ppo",
        "suppliers",
        "200k steps",
        measure="share of the optimum",
        function=share_of_optimum,
        seeds=3,
        at_least=0.95,
    ),
]
