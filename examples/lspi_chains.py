"""Two ways to iterate policies on a chain with polynomial features.

LSTD of *state* values, weighted by where the policy itself goes, never sees the far end of a
four-state chain, and greedy steps swing between always right and always left (Koller and Parr
2000). LSPI fits *action* values on random samples, and finds the best policy on four states and on
twenty (Lagoudakis and Parr 2003).
"""

import argparse
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import style

import zoo_core
from zoo_core import exact


def learn(algorithm: str, states: int, **options: Any) -> Any:
    """The policy of one run, with its critic."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"out": folder, "track": False, "evaluations": 0, "eval_episodes": 1}
        run = zoo_core.train(
            algorithm, "chain-walk", mdp_args={"states": states}, **quiet, **options
        )
        return zoo_core.load_policy(run)


def letters(policy: zoo_core.Policy) -> str:
    """The action in each state."""
    return "".join("LR"[action] for action in policy.act(policy.spaces.observations.rows()))


def swing(axis: Any, rounds: int) -> None:
    """LSPI on V: the critic of each iteration is of the policy before it."""
    chain: Any = zoo_core.load_mdp("chain-walk")
    rows, policy = chain.spaces.observations.rows(), chain.policies()["right"]
    policies: list[str] = []
    for marker in "os" * (rounds // 2):
        after = learn("lspi", 4, access="model", values="v", init=policy, iterations=1)
        if (name := letters(policy)) not in policies:
            truth = exact.state_values(chain.model, chain.table(policy), chain.discount)
            look = {"marker": marker, "markersize": 5}
            axis.plot(
                range(1, 5), after.critic.v(rows), color=style.FAULT, label=f"{name}, LSTD", **look
            )
            axis.plot(range(1, 5), truth, ":", color=style.TRUTH, label=f"{name}, exact", **look)
        policies.append(name)
        policy = after
    print("State values, 4 states: ", " ".join(policies))
    axis.set(
        title="LSTD of V is wrong at the far end", xlabel="state", ylabel="V", xticks=range(1, 5)
    )


def solve(axis: Any) -> None:
    """LSPI from 5,000 random samples."""
    print("LSPI, 4 states:         ", letters(learn("lspi", 4, steps=5000, inertia=0)))
    policy = learn("lspi", 20, steps=5000, inertia=0)
    print("LSPI, 20 states:        ", letters(policy))
    chain: Any = zoo_core.load_mdp("chain-walk", {"states": 20})
    best = exact.optimal_policy(chain.model, chain.discount)
    truth = chain.model.backup(
        exact.state_values(chain.model, best, chain.discount), chain.discount
    )
    q = policy.critic.action_values(chain.spaces.observations.rows())
    for action, (name, colour) in enumerate((("left", style.CURE), ("right", style.OTHER_CURE))):
        axis.plot(range(1, 21), q[:, action], "o-", color=colour, markersize=3, label=name)
    axis.plot(range(1, 21), truth, ":", color=style.TRUTH)[0].set_label("exact")
    axis.set(title="LSPI on 20 states", xlabel="state", ylabel="Q", xticks=[1, 5, 10, 15, 20])


def main() -> None:
    """Print the policies and draw the values."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer swings")
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4))
    swing(axes[0], 4 if parser.parse_args().quick else 8)
    solve(axes[1])
    for axis in axes:
        axis.legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
