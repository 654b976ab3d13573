"""`train` and `resume`, and the `Training` that listeners see."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from zoo_core.envs.loading import MDPLike
from zoo_core.envs.wrapping import as_options, shareable
from zoo_core.errors import InputError
from zoo_core.learner import Learner
from zoo_core.policy import Policy
from zoo_core.runs import continuity
from zoo_core.runs.config import Config, combine, config_text
from zoo_core.runs.events import run_hooks
from zoo_core.runs.folder import CONFIG, GIVEN_POLICY, POLICY, Run, refuse_occupied
from zoo_core.runs.journal import Journal, read_checkpoint
from zoo_core.runs.loading import RunLike, load_config, load_policy, open_run
from zoo_core.runs.loop import Training, require_storable
from zoo_core.runs.permission import allow_own, code_in, require_allowed
from zoo_core.runs.plan import Plan, make_plan
from zoo_core.runs.policy_file import read_policy, save_policy, stored_spaces
from zoo_core.runs.signals import Signals
from zoo_core.schedules import schedules_in
from zoo_core.storage.code import name_of
from zoo_core.storage.files import write_atomically
from zoo_core.storage.parts import Code, supplied_code

__all__ = ["Training", "resume", "train"]


def train(
    algorithm: object = None,
    mdp: MDPLike | None = None,
    *,
    config: RunLike | Mapping[str, Any] | None = None,
    out: RunLike | None = None,
    track: bool = True,
    listeners: Sequence[object] = (),
    progress: bool = True,
    **options: Any,
) -> Run:
    """Learn a policy, save it in a run folder, and measure it.

    `algorithm` is a name or a `Learner` class, and `mdp` a name or a function that makes an
    environment. `options` are the fields of `Config` (`steps`, `seed`, `gamma`, `dataset`, ...)
    and the algorithm's settings; they override `config`, a TOML file or a dict. `listeners` are
    functions of `training` and `metrics`, called after each iteration, or objects with any of the
    hooks `zoo_run_started`, `zoo_run_progress` and `zoo_run_finished`.
    """
    if out is not None:
        refuse_occupied(Path(out).expanduser())
    hooks = run_hooks(listeners, progress)
    code: dict[str, Code] = {}
    with Signals().watching() as signals, supplied_code(code), contextlib.ExitStack() as cleanup:
        if track:
            hooks.zoo_tracking_expected(cleanup=cleanup)
        plan = make_plan(
            load_config(config), _given({"algorithm": algorithm, "mdp": mdp, **options})
        )
        with _learner(plan, {}) as (learner, given):
            signals.raise_if_received()
            require_storable(learner)
            values = plan.plain()
            with Run.create(out, _run_name(plan, values), values, track) as run:
                with signals.deferred():
                    for role, policy in given.items():
                        save_policy(policy, run.path / GIVEN_POLICY.format(role))
                    training = Training(plan, learner, run, hooks)
                    journal = _open(training, None, code)
                training.execute(journal, signals)
    return run


def resume(
    run: RunLike, *, listeners: Sequence[object] = (), progress: bool = True, **options: Any
) -> Run:
    """Continue a run in its own folder, exactly as if it had never stopped.

    `steps` and `iterations` set a new total budget. A run that stopped at its goal spends the rest
    of its budget, unless `stop_at` sets another. A run that was given Python objects, such as
    `mdp=` or `dataset=`, needs them again.
    """
    opened, hooks = open_run(run), run_hooks(listeners, progress)
    with Signals().watching() as signals, opened.writing():
        if "algorithm" not in opened.config:
            raise InputError(f"{opened.path} holds several runs: repeat the command that made it.")
        changes = _given(options)
        stopped_by, goes_on = opened.stopped_by, changes.keys() & {"steps", "iterations", "stop_at"}
        only_chooses = not goes_on and changes.keys() & {"keep_best", "save"}
        if stopped_by == "goal" and opened.status == "finished" and not only_chooses:
            changes.setdefault("stop_at", None)
        elif opened.status == "finished" and not (goes_on or only_chooses):
            return opened
        code: dict[str, Code] = {**opened.code}
        _require_allowed_to_resume(opened, changes)
        checkpoint = read_checkpoint(opened)
        with supplied_code(code):
            plan = make_plan(opened.config, changes)
            continuity.check_config(opened.config, plan.plain(), checkpoint)
            if checkpoint and "spaces" not in checkpoint["inputs"]:  # Format 1 did not note them.
                spaces = stored_spaces(opened.path / POLICY) or plan.spaces
                checkpoint["inputs"]["spaces"] = continuity.spaces_digest(spaces)
                plan = replace(plan, settings=plan.settings.as_first_released(plan.spaces))
            roles = ("init", *plan.settings.plain())
            files = {role: opened.path / GIVEN_POLICY.format(role) for role in roles}
            kept = {role: read_policy(file, code) for role, file in files.items() if file.exists()}
            with _learner(plan, kept) as (learner, _):
                training = Training(plan, learner, opened, hooks)
                if checkpoint is not None:
                    training.restore(checkpoint)
                if only_chooses and stopped_by == "listener":
                    training.stop()
                signals.raise_if_received()
                with signals.deferred():
                    journal = _open(training, checkpoint, code)
                training.execute(journal, signals)
    return opened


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
        source.load_policy = load_policy
        source.loaded = {name: kept[role] for role, name in names.items() if role in kept}
        learner = plan.make_learner(source)
        given = {role: source.loaded[name] for role, name in names.items() if name in source.loaded}
        if (init := kept.get("init", plan.config.init)) is not None:
            given["init"] = source.policy(init)
            learner.start_from(given["init"])
            before = list(given["init"].origin.get("wrap", []))
            if before and plan.mdp and before != shareable(plan.mdp.wrappers):
                warning = f"The --init policy learned with {as_options(before)}, unlike this run."
                logging.getLogger("zoo").warning(warning)
        # The constructor may have loaded another BLAS.
        with contextlib.closing(learner), threadpool_limits(1, "blas"):
            yield learner, given


def _require_allowed_to_resume(run: Run, changes: Mapping[str, Any]) -> None:
    """Code that the caller names again needs no other permission."""
    given = combine(changes)
    wanted = code_in(combine(run.config, changes)) + list(run.code.values())
    own = {name_of(each) for each in (*given.values(), *given["settings"].values())}
    require_allowed(run, set(wanted) - own - set(code_in(given)))


def _open(training: Training, checkpoint: Any, code: Mapping[str, Code]) -> Journal:
    """Mark the run as running, with its config and its code as they are now."""
    run, config = training.run, training.plan.plain()
    journal = Journal(run, checkpoint)
    functions = [each.function for each in schedules_in(training.plan.settings).values()]
    sources = continuity.sources(training.plan, [*code.values(), *functions])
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
