"""Train, resume and evaluate: what the commands do, from Python."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from zoo_core import evaluation
from zoo_core.code import name_of
from zoo_core.columns import Columns
from zoo_core.config import Config, config_text, read_config
from zoo_core.dataset import load_dataset
from zoo_core.errors import InputError
from zoo_core.journal import Journal, read_checkpoint
from zoo_core.learner import Learner
from zoo_core.loading import RunLike, load_policy, locate, open_run, recorded_code
from zoo_core.mdp import MDP
from zoo_core.mdp_loading import MDPLike, is_safe_name, load_mdp
from zoo_core.parts import Code, supplied_code
from zoo_core.plan import Plan, make_plan, place_of
from zoo_core.policy import Policy
from zoo_core.policy_file import read_policy, save_policy
from zoo_core.run import CONFIG, GIVEN_POLICY, RESULT_KEYS, Run, finite_json, refuse_occupied
from zoo_core.settings import overlay, validate
from zoo_core.storage import write_atomically
from zoo_core.training import Training
from zoo_core.translation import translate


def train(
    algorithm: object = None,
    mdp: MDPLike | None = None,
    *,
    config: RunLike | Mapping[str, Any] | None = None,
    out: RunLike | None = None,
    track: bool = True,
    listeners: Sequence[object] = (),
    **options: Any,
) -> Run:
    """Learn a policy, save it in a run folder, and measure it.

    `algorithm` is a name or a `Learner` class, and `mdp` a name or a function that makes an
    environment. `options` are the fields of `Config` (`steps`, `seed`, `gamma`, `dataset`, ...)
    and the algorithm's settings; they override `config`, a TOML file or a dict. `listeners` are
    objects with any of the hooks `zoo_run_started`, `zoo_run_progress` and `zoo_run_finished`.
    """
    if out is not None:
        refuse_occupied(Path(out).expanduser())
    base = config if isinstance(config, Mapping) else read_config(config) if config else {}
    code: dict[str, Code] = {}
    with supplied_code(code):
        plan = make_plan(base, _given({"algorithm": algorithm, "mdp": mdp, **options}))
        with _learner(plan, {}) as (learner, given):
            values = plan.plain()
            with Run.create(out, _run_name(plan, values), values, track) as run:
                for role, policy in given.items():
                    save_policy(policy, run.path / GIVEN_POLICY.format(role))
                _execute(Training(plan, learner, run, listeners), None, code)
    return run


def resume(run: RunLike, *, listeners: Sequence[object] = (), **options: Any) -> Run:
    """Continue a run in its own folder, exactly as if it had never stopped.

    `steps` and `iterations` set a new total budget. A run that was given Python objects, such as
    `mdp=` or `dataset=`, needs them again.
    """
    opened = open_run(run)
    with opened.writing():
        if "algorithm" not in opened.config:
            raise InputError(f"{opened.path} holds several runs: repeat the command that made it.")
        changes = _given(options)
        if opened.status == "finished" and not changes.keys() & {"steps", "iterations"}:
            return opened
        checkpoint = read_checkpoint(opened)
        code = recorded_code(opened)
        with supplied_code(code):
            plan = make_plan(opened.config, changes)
            _check_continues(opened.config, plan.plain(), checkpoint)
            roles = ("init", *plan.settings.plain())
            files = {role: opened.path / GIVEN_POLICY.format(role) for role in roles}
            kept = {role: read_policy(file, code) for role, file in files.items() if file.exists()}
            with _learner(plan, kept) as (learner, _):
                _execute(Training(plan, learner, opened, listeners), checkpoint, code)
    return opened


def evaluate(
    run: RunLike | Policy,
    mdp: MDPLike | None = None,
    *,
    dataset: object = None,
    columns: Columns | Mapping[str, Any] | None = None,
    mdp_args: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    gamma: float | None = None,
    stochastic: bool = False,
) -> dict[str, Any]:
    """Measure a policy in an MDP, or judge it on the episodes of a log that it did not learn on.

    By default, on what it was trained on. `stochastic` draws actions where it would take the mode.
    """
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes is {episodes}: it should be at least 1.")
    validate(Config, {"seed": seed, "gamma": gamma}, "option")
    found = None if isinstance(run, Policy) else locate(run)
    policy = run if isinstance(run, Policy) else load_policy(found or run)
    policy = policy.sampling() if stochastic else policy
    result: dict[str, Any] = {"run": found and os.fspath(found), "mlflow_run_id": None}
    result |= dict.fromkeys(RESULT_KEYS) | {
        "algorithm": policy.origin.get("algorithm"),
        "mdp": None,
    }
    if isinstance(found, Run):
        kept = ("steps", "iterations", "learn_seconds", "converged", "mlflow_run_id")
        result |= {key: value for key, value in found.result.items() if key in kept}
        if mdp is None and dataset is None and found.config["mdp"] is None:
            dataset = found.config["dataset"]
    discount = policy.origin.get("discount", MDP.discount) if gamma is None else gamma
    rng = np.random.default_rng([seed, 1])
    if mdp is not None or dataset is None:
        loaded = mdp_of(found, policy, mdp, mdp_args)
        acting = translate(policy, loaded.spaces)
        result |= evaluation.measure(acting, loaded, discount, rng, episodes) | {"mdp": loaded.name}
    if dataset is not None:
        log = load_dataset(dataset, columns_for(found, policy, dataset, columns), policy.spaces)
        result |= evaluation.judge_unseen(policy, log, discount, rng)
    return dict(finite_json(result | {"gamma": discount}))


def mdp_of(
    found: Run | Path | None,
    policy: Policy,
    mdp: MDPLike | None = None,
    mdp_args: Mapping[str, Any] | None = None,
) -> MDP:
    """The MDP that a policy was trained on, unless another is given."""
    recorded = found.config if isinstance(found, Run) else policy.origin
    name = recorded.get("mdp")
    if mdp is not None and mdp != name:
        return load_mdp(mdp, mdp_args)
    if name is None or not (isinstance(found, Run) or is_safe_name(name, recorded["mdp_args"])):
        instead = ", or judge it with `zoo eval --dataset`" if "dataset" in policy.origin else ""
        raise InputError(f"This policy does not say which MDP it is for. Name one{instead}.")
    return load_mdp(name, {**recorded["mdp_args"], **(mdp_args or {})})


def columns_for(
    found: Run | Path | None,
    policy: Policy,
    dataset: object,
    given: Columns | Mapping[str, Any] | None = None,
) -> Columns:
    """How to read a log for a policy: as the one that it learned from, but for what is `given`."""
    learned, changes = dict(policy.origin.get("columns", {})), overlay({}, given or {})
    own = isinstance(found, Run) and place_of(dataset) == found.config["dataset"]
    stale = [] if own else ["decimal", "encoding", "time_format"]  # They describe one file.
    if changes.keys() & {"reward", "cost"}:
        stale += ["reward", "cost"]
    kept = {role: names for role, names in learned.items() if role not in stale}
    return validate(Columns, kept | changes, "column")


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if v is not None or k not in Config.model_fields}


@contextlib.contextmanager
def _learner(
    plan: Plan, kept: Mapping[str, Policy]
) -> Iterator[tuple[Learner[Any, Any], dict[str, Policy]]]:
    """The learner, and the saved policies that `init` and its settings name, or that were kept."""
    names = {role: name for role, name in plan.settings.plain().items() if isinstance(name, str)}
    # One BLAS thread is quickest at these sizes, and gives the same bits on any number of cores.
    with contextlib.closing(plan.make_source()) as source, threadpool_limits(1, "blas"):
        source.loaded = {name: kept[role] for role, name in names.items() if role in kept}
        learner = plan.make_learner(source)
        given = {role: source.loaded[name] for role, name in names.items() if name in source.loaded}
        if (init := kept.get("init", plan.config.init)) is not None:
            given["init"] = source.policy(init)
            learner.start_from(given["init"])
        with threadpool_limits(1, "blas"):  # The constructor may have loaded another BLAS.
            yield learner, given


def _execute(training: Training, checkpoint: Any, code: Mapping[str, Code]) -> None:
    run, config = training.run, training.plan.plain()
    if checkpoint is not None:
        training.restore(checkpoint)
    journal = Journal(run, checkpoint)
    names = {role: name_of(function) for role, function in code.items()}
    fresh: dict[str, Any] = {"ended": None, "error": None, "result": {}, "findings": []}
    run.update(status="running", config=config, code=names, **fresh)
    write_atomically(run.path / CONFIG, config_text(config))
    training.execute(journal)


def _run_name(plan: Plan, values: Mapping[str, Any]) -> str:
    subject = re.split(r"[/\\ ]", values["dataset"] or values["mdp"])[-1]
    subject = re.sub(r"\.[a-z]\w*", "", subject)
    return f"{plan.algorithm.name}-{subject}-seed{plan.config.seed}"


def _check_continues(old: Mapping[str, Any], new: Mapping[str, Any], checkpoint: Any) -> None:
    for key in ("seed", "gamma", "access", "holdout", "mdp_args", "settings"):
        before, after = old[key], new[key]
        if key == "settings":  # A later release may have added some.
            after = {name: after.get(name) for name in before}
        if before != after:
            raise InputError(f"A run keeps its {key}. To change them, train anew with --init.")
    if old["access"] == "dataset" and old["steps"] != new["steps"]:
        raise InputError("A run on a log keeps its transitions: extend it with --iterations.")
    for key in ("steps", "iterations") if checkpoint else ():
        if new[key] is not None and new[key] < (done := checkpoint["source"][key]):
            raise InputError(f"--{key} is the new total, and this run has done {done:,} already.")
    raised = [key for key in ("steps", "iterations") if new[key] != old[key]]
    for key in {"steps", "iterations"}.difference(raised) if raised and checkpoint else ():
        drawn_again = key == "iterations" or old["access"] == "online"
        if drawn_again and new[key] is not None and checkpoint["source"][key] >= new[key]:
            raise InputError(f"This run has used all its {new[key]:,} {key}: raise --{key} too.")
