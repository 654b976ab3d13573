"""Checks that a learner finds known answers, with its `quick` settings."""

from collections.abc import Callable, Iterator

import numpy as np

from zoo_core import exact
from zoo_core.arrays import Array
from zoo_core.model import Model
from zoo_core.testing.problems import DISCOUNT, choices, fork, make_log, make_mdp, stay_or_quit
from zoo_core.testing.trial import CheckFailed, Recorder, Trial, run_quickly

LOG_STEPS = 1000
MIN_PROBABILITY = 0.6
"""Of the right action. A continuous action has to be 0.2 or more from the middle."""
TOLERANCE = 0.2
"""Of predicted values, as a share of the largest."""
MORE = "If it only needs longer, or larger steps, say so in the algorithm's `quick`."


def learning_checks(trial: Trial) -> Iterator[Callable[[Trial], None]]:
    """Those that apply. The other sorts of action differ too little to repeat them for."""
    algorithm = trial.algorithm
    if algorithm.goal == "selection":  # On so small a log it may rightly keep the logged policy.
        return
    twin = {"multi-discrete": "discrete", "unbounded": "continuous"}.get(trial.sort)
    if twin not in algorithm.actions:
        yield learns_a_tiny_problem
    if algorithm.goal != "imitation" and trial.sort == algorithm.actions[0]:
        yield termination_does_not_bootstrap
        if algorithm.bootstraps and trial.access in ("online", "dataset"):
            yield truncation_bootstraps


def learns_a_tiny_problem(trial: Trial) -> None:
    """Two choices in a row, the first of them against the learner's initial preference."""
    first = 1
    if trial.access != "model":
        initial = _train(trial, fork(first), 10, None, stop_after=1).initial_policy
        first = int(choices(initial, 3)[0].argmin())
    best = np.array([first, 1 - first])
    if fault := _fault(trial, fork(first), best, limit=10):
        raise CheckFailed(f"On an MDP with two states {fault}. Check the update's sign. {MORE}")


def termination_does_not_bootstrap(trial: Trial) -> None:
    """Quitting pays a little more at once, and nothing after."""
    if fault := _fault(trial, stay_or_quit(), np.array([1]), limit=30):
        raise CheckFailed(
            f"Where one action ends the episode, {fault}. The target after `terminated` is the "
            f"reward alone. {MORE}"
        )


def truncation_bootstraps(trial: Trial) -> None:
    """The same problem, with every episode cut after one step."""
    if fault := _fault(trial, stay_or_quit(), np.array([1]), limit=1):
        raise CheckFailed(
            f"Where a time limit cuts every episode, {fault}. After `truncated`, add the value of "
            f"`next_observations`; a method with no values declares `bootstraps=False`. {MORE}"
        )


def _fault(trial: Trial, model: Model, best: Array, limit: int) -> str | None:
    """What is wrong with the result of learning on this model, if anything."""
    policy = _train(trial, model, limit, best).training.saved_policy()
    probabilities, live = choices(policy, model.n_states), np.arange(len(best))
    if trial.algorithm.goal != "prediction":
        right = probabilities[live, best]
        fault = f"it takes the best action with probabilities {right.round(2).tolist()}"
        return fault if right.min() < MIN_PROBABILITY else None
    if policy.critic is None:
        return "it has no critic, though its goal is prediction"
    truth = exact.state_values(model, probabilities, DISCOUNT)[live]
    predicted = policy.critic.v(policy.spaces.observations.rows())[live]
    if abs(predicted - truth).max() > TOLERANCE * truth.max():
        return f"it predicts {predicted.round(2).tolist()} for {truth.round(2).tolist()}"
    return None


def _train(
    trial: Trial, model: Model, limit: int, best: Array | None, stop_after: int | None = None
) -> Recorder:
    mdp, log = make_mdp(model, trial.sort, limit), None
    if trial.access == "dataset":
        expert = best if trial.algorithm.goal == "imitation" else None
        log = make_log(mdp, LOG_STEPS if stop_after is None else 100, expert)
    return run_quickly(trial.algorithm, trial.access, mdp, log, (stop_after,))
