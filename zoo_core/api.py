"""Train, resume and evaluate: what the commands do, from Python."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from zoo_core import continuity, evaluation
from zoo_core.code import name_of
from zoo_core.columns import Columns
from zoo_core.config import Config, combine, config_text, read_config
from zoo_core.dataset import load_dataset
from zoo_core.errors import InputError
from zoo_core.events import run_hooks
from zoo_core.journal import Journal, read_checkpoint
from zoo_core.learner import Learner
from zoo_core.loading import RunLike, load_policy, locate, open_run, recorded_code
from zoo_core.mdp import MDP
from zoo_core.mdp_loading import MDPLike, is_safe_name, load_mdp
from zoo_core.moving import relocated
from zoo_core.parts import Code, supplied_code
from zoo_core.permission import allow, allow_own, code_in, named_code, require_allowed
from zoo_core.plan import Plan, make_plan, place_of
from zoo_core.policy import Policy
from zoo_core.policy_file import read_policy, save_policy, stored_spaces
from zoo_core.run import (
    CONFIG,
    GIVEN_POLICY,
    POLICY,
    RECORD,
    RESULT_KEYS,
    Run,
    find_runs,
    finite_json,
    refuse_occupied,
)
from zoo_core.settings import overlay, validate
from zoo_core.signals import Signals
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
    hooks = run_hooks(listeners)
    code: dict[str, Code] = {}
    with Signals().watching() as signals, supplied_code(code):
        plan = make_plan(
            load_config(config), _given({"algorithm": algorithm, "mdp": mdp, **options})
        )
        with _learner(plan, {}) as (learner, given):
            signals.raise_if_received()
            values = plan.plain()
            with Run.create(out, _run_name(plan, values), values, track) as run:
                with signals.deferred():
                    for role, policy in given.items():
                        save_policy(policy, run.path / GIVEN_POLICY.format(role))
                    training = Training(plan, learner, run, hooks)
                    journal = _open(training, None, code)
                training.execute(journal, signals)
    return run


def resume(run: RunLike, *, listeners: Sequence[object] = (), **options: Any) -> Run:
    """Continue a run in its own folder, exactly as if it had never stopped.

    `steps` and `iterations` set a new total budget. A run that was given Python objects, such as
    `mdp=` or `dataset=`, needs them again.
    """
    opened, hooks = open_run(run), run_hooks(listeners)
    with Signals().watching() as signals, opened.writing():
        if "algorithm" not in opened.config:
            raise InputError(f"{opened.path} holds several runs: repeat the command that made it.")
        changes = _given(options)
        if opened.status == "finished" and not changes.keys() & {"steps", "iterations"}:
            return opened
        code: dict[str, Code] = {**recorded_code(opened)}
        _require_allowed_to_resume(opened, changes)
        checkpoint = read_checkpoint(opened)
        with supplied_code(code):
            plan = make_plan(opened.config, changes)
            continuity.check_config(opened.config, plan.plain(), checkpoint)
            if (
                checkpoint and "spaces" not in checkpoint["inputs"]
            ):  # Format 1 left it to the policy.
                spaces = stored_spaces(opened.path / POLICY) or plan.spaces
                checkpoint["inputs"]["spaces"] = continuity.spaces_digest(spaces)
            roles = ("init", *plan.settings.plain())
            files = {role: opened.path / GIVEN_POLICY.format(role) for role in roles}
            kept = {role: read_policy(file, code) for role, file in files.items() if file.exists()}
            with _learner(plan, kept) as (learner, _):
                training = Training(plan, learner, opened, hooks)
                if checkpoint is not None:
                    training.restore(checkpoint)
                signals.raise_if_received()
                with signals.deferred():
                    journal = _open(training, checkpoint, code)
                training.execute(journal, signals)
    return opened


def trust(run: RunLike) -> list[str]:
    """Let zoo import the code that someone else's run names, and give those names.

    A folder that holds several runs, such as a comparison's, allows them all.
    """
    folder = Path(run).expanduser()
    runs = [Run(each) for each in find_runs(folder)] or [open_run(run)]
    for each in runs:
        allow(each)
    return sorted({name for each in runs for name in named_code(each)})


def load_config(config: RunLike | Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A dict, or a TOML file. One that lies in a run's folder is trusted as far as the run is."""
    if isinstance(config, Mapping):
        return config
    if not config:
        return {}
    values: dict[str, Any]
    values, path = read_config(config), Path(config).expanduser()
    folder = path if path.is_dir() else path.parent
    if (folder / RECORD).exists():
        run = Run(folder)
        values = relocated(values, run.made_in, run.path)
        require_allowed(run, code_in(combine(values)))
    return values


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
    if isinstance(found, Run) and mdp is None:
        require_allowed(found, code_in({key: recorded[key] for key in ("mdp", "mdp_args")}))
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
    if own and isinstance(found, Run):
        learned = dict(found.config["columns"])
    # A pattern stands for the columns that it matched then.
    for role, names in policy.origin.get("dataset", {}).get("columns", {}).items():
        if isinstance(names, list) and {*"".join(learned.get(role, ()))} & {*"*?"}:
            learned[role] = names
    # These describe one file.
    stale = [] if own else ["decimal", "encoding", "time_format", "sheet"]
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


def _require_allowed_to_resume(run: Run, changes: Mapping[str, Any]) -> None:
    """Code that the caller names again needs no other permission."""
    given = combine(changes)
    wanted = code_in(combine(run.config, changes)) + list(recorded_code(run).values())
    own = {name_of(each) for each in (*given.values(), *given["settings"].values())}
    require_allowed(run, set(wanted) - own - set(code_in(given)))


def _open(training: Training, checkpoint: Any, code: Mapping[str, Code]) -> Journal:
    """Mark the run as running, with its config and its code as they are now."""
    run, config = training.run, training.plan.plain()
    journal = Journal(run, checkpoint)
    sources = continuity.sources(training.plan, code.values())
    edits = continuity.edits(run.record["sources"], sources) if checkpoint else []
    for sentence in edits:
        logging.getLogger("zoo").warning(sentence)
    edits = [*run.record["edits"], *edits]
    names = {role: name_of(function) for role, function in code.items()}
    fresh: dict[str, Any] = {"ended": None, "error": None, "result": {}, "findings": edits}
    run.update(status="running", config=config, code=names, sources=sources, edits=edits, **fresh)
    allow_own(run)
    write_atomically(run.path / CONFIG, config_text(config))
    return journal


def _run_name(plan: Plan, values: Mapping[str, Any]) -> str:
    subject = re.split(r"[/\\ ]", values["dataset"] or values["mdp"])[-1]
    subject = re.sub(r"\.[a-z]\w*|[*?\[\]]", "", subject) or "parts"
    return f"{plan.algorithm.name}-{subject}-seed{plan.config.seed}"
