"""Checks that a learner keeps the promises which resuming, comparing and saving rest on."""

import copy
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.experience.sharing import parts_of
from zoo_core.mdp import GenerativeMDP, TabularMDP
from zoo_core.policy import Policy
from zoo_core.registry import registry
from zoo_core.runs.plan import Split
from zoo_core.runs.policy_file import read_policy, save_policy
from zoo_core.storage.parts import pack
from zoo_core.testing.problems import make_log, random_model
from zoo_core.testing.trial import CheckFailed, Trial


def contract_checks(trial: Trial) -> Iterator[Callable[[Trial], None]]:
    """Those that apply."""
    yield from (actions_are_valid_and_metrics_finite, same_seed_gives_same_policy)
    yield from (global_generators_are_untouched, earlier_policies_stay_as_they_were)
    if trial.access in ("dataset", "model"):
        yield given_data_is_untouched
    yield from (saving_and_loading_change_nothing, resuming_changes_nothing)


def actions_are_valid_and_metrics_finite(trial: Trial) -> None:
    """The run itself stops at a metric that is not finite."""
    policy, decoder, rows = trial.policy, trial.mdp.spaces.actions, _rows(trial)
    actions = _actions(policy, rows)
    valid = actions.shape == (len(rows), *decoder.shape) and np.isfinite(actions).all()
    if not valid or not all(map(decoder.space.contains, decoder.decode(actions))):
        raise CheckFailed(
            f"The policy chose {actions[:3].tolist()}, which {decoder} cannot take. `act` gives a "
            f"learner action for each row, of shape {(len(rows), *decoder.shape)}."
        )
    if not decoder.continuous:
        probabilities = policy.probabilities(rows)
        totals = [probabilities[:, block].sum(axis=1) for block in decoder.blocks]
        if probabilities.min() < 0 or not np.allclose(totals, 1, atol=1e-4):
            raise CheckFailed("The policy's probabilities must be at least 0 and sum to 1.")


def same_seed_gives_same_policy(trial: Trial) -> None:
    """Bit for bit."""
    if trial.second[0].file != trial.first.file:
        raise CheckFailed(
            "Two runs with one seed gave different policies. Draw all randomness from `self.rng`, "
            "also in `policy.act(..., rng=self.rng)`, and keep no state in the class or module. "
            "Build torch's modules `with seeded(rng)`, from `zoo_neural.tracing`."
        )


def global_generators_are_untouched(trial: Trial) -> None:
    """They belong to the user's program."""
    if moved := trial.second[1]:
        raise CheckFailed(
            f"Learning seeded or drew from the global generator of {' and '.join(moved)}. "
            "Use `self.rng`, or a generator seeded from it."
        )


def earlier_policies_stay_as_they_were(trial: Trial) -> None:
    """The last good policy is kept when an iteration fails."""
    if not all(_same(pack(kept), then) for kept, then in trial.first.snapshots):
        raise CheckFailed(
            "A later step changed a policy or critic that the learner had given out. "
            "Copy arrays that `step` changes in place."
        )


def given_data_is_untouched(trial: Trial) -> None:
    """Other runs use it too."""
    plan = trial.first.training.plan
    if trial.log is not None:
        # The learner's log may be a copy of the one that was given.
        fresh = Split.of(make_log(trial.mdp, len(trial.log)), plan.config)
        assert plan.split is not None
        same = _same(pack(plan.split.training.transitions), pack(fresh.training.transitions))
    else:
        assert isinstance(trial.mdp, TabularMDP)
        models = (trial.mdp.model, random_model())
        same = _same(*([m.rewards, m.transitions.toarray(), m.initial] for m in models))
    if not same:
        raise CheckFailed(
            f"Learning changed the {trial.access}. Copy an array before writing to it."
        )


def saving_and_loading_change_nothing(trial: Trial) -> None:
    """The loaded policy has the same actions and values, and saves to the same bytes."""
    policy, rows = trial.policy, _rows(trial)
    stored = [policy, policy.critic, policy.known_masks, policy.origin]
    if trial.algorithm in registry().algorithms.all():
        for kind in (part.kind for part in parts_of(stored)):
            if kind not in registry().kinds:
                raise CheckFailed(f"Register the kind {kind!r} with the hook `zoo_policy_kinds`.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.safetensors")
        path.write_bytes(trial.first.file)
        loaded = read_policy(path, {})
        save_policy(loaded, path)
        same = path.read_bytes() == trial.first.file
    same &= np.array_equal(_actions(policy, rows), _actions(loaded, rows))
    if policy.critic is not None and loaded.critic is not None:
        rng = np.random.default_rng(0)
        for critic in (policy.critic, loaded.critic):  # Its value may be that of a drawn action.
            if (inner := getattr(critic, "policy", None)) is not None:
                inner.rng = copy.deepcopy(rng)
        same &= np.allclose(policy.critic.v(rows), loaded.critic.v(rows), atol=1e-5)
    if not same:
        raise CheckFailed(
            "The loaded policy differs from the saved one. Everything that a policy or critic "
            "uses must be among its dataclass fields."
        )


def resuming_changes_nothing(trial: Trial) -> None:
    """Stopped twice and resumed, it ends with the same bytes."""
    total = trial.first.training.source.iterations
    stops = sorted({stop for stop in (1, total * 2 // 3) if 0 < stop < total} or {total})
    if trial.run(*stops).file != trial.first.file:
        raise CheckFailed(
            "A resumed run ended with another policy. Name every attribute that `step` changes in "
            "`remembers`."
        )


def _rows(trial: Trial) -> Array:
    assert isinstance(trial.mdp, GenerativeMDP)
    states = trial.mdp.sample_states(200, np.random.default_rng(0))
    return trial.mdp.spaces.observations.encode_batch(states)


def _actions(policy: Policy, rows: Array) -> Array:
    return np.asarray(policy.act(rows, rng=np.random.default_rng(0)))


def _same(one: Tree, other: Tree) -> bool:
    first, second = (json.dumps(tree, default=lambda a: a.tobytes().hex()) for tree in (one, other))
    return first == second
