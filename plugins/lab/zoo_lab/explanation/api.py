"""`explain`, and what a run keeps of it, so that a report does not need the log again."""

import copy
import json
import logging
from typing import Any

import numpy as np

from zoo_core import Dataset, InputError, Policy, Run, load_dataset, save_policy
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.errors import CannotWrite
from zoo_core.runs import RunLike, open_run
from zoo_core.storage import IN_MEMORY, write_atomically
from zoo_core.training import Training
from zoo_lab.explanation.contents import contents
from zoo_lab.explanation.decisions import Decisions, bounded
from zoo_lab.offpolicy.estimation import Estimator, one_thread
from zoo_lab.rules.simplifying import simplified

FILE, TREE, VERSION = "explanation.json", "tree.safetensors", 1
MOST_COLUMNS = 1000
NOTHING: dict[str, Any] = {"followed": None, "changes": [], "columns": [], "tree": None}


def is_explainable(run: Run) -> bool:
    """Whether it is a finished run that learned how to act from a log."""
    result = run.record["result"]
    return bool(run.config.get("dataset") and run.status == "finished" and result.get("dataset"))


def explain(run: RunLike, dataset: object = None) -> dict[str, Any]:
    """What the policy of a run from a log would change, for whom, and by which rules.

    It writes the rules as a policy, `tree.safetensors`, into the run's folder. `dataset` is the
    run's log, where that has moved or was given from Python.
    """
    opened = open_run(run)
    if not is_explainable(opened):
        raise InputError(f"{opened.path} is no finished run from a log, so it cannot be explained.")
    result, found, lacking = opened.record["result"], _kept(opened), None
    if found is None or not found["complete"]:
        try:
            policy = opened.policy
            found = _work_out(opened, policy, *_read(opened, policy, dataset), valued=True)
        except InputError as error:
            if dataset is not None:
                raise
            lacking = str(error)
    found = found or {"mix": result.get("action_mix"), **NOTHING}
    estimates = result.get("estimates") or {}
    if tree := found["tree"]:
        exists = (opened.path / TREE).exists()
        tree["policy"] = str(opened.path / TREE) if exists else None
    about = {"run": str(opened.path), "verdict": estimates.get("off-policy")}
    about |= {"advice": estimates.get("advice"), "lacking": lacking}
    return about | {key: found[key] for key in ("mix", *NOTHING)}


def forget(training: Training) -> None:
    """The policy is about to change."""
    (training.run.path / FILE).unlink(missing_ok=True)


def conclude(training: Training) -> None:
    """Note the mix of actions. Explain advice now, and a log that cannot be read again."""
    run, split = training.run, training.plan.split
    if split is None or training.failure:
        return
    policy = training.saved_policy()
    decisions = Decisions(policy, bounded(split.training))
    advice = (run.record["result"].get("estimates") or {}).get("advice")
    quiet = {"summary": None} if advice and advice["keep"] else {}
    training.report(action_mix=decisions.mix() | quiet)
    if training.plan.config.diagnose and (advice or run.config["dataset"].startswith(IN_MEMORY)):
        _work_out(run, policy, split.whole, split.training, valued=bool(advice), known=decisions)


def _kept(run: Run) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = json.loads((run.path / FILE).read_bytes())
        whole = found["version"] == VERSION and {"complete", "mix", *NOTHING} <= found.keys()
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return found if whole and (not found["tree"] or (run.path / TREE).exists()) else None


def _read(run: Run, policy: Policy, dataset: object) -> tuple[Dataset, Dataset]:
    """The log, and the episodes that the policy learned on."""
    place, again = run.config["dataset"], "Give it with --dataset, or dataset= in Python."
    if dataset is None and place.startswith(IN_MEMORY):
        raise InputError(f"The log was given from Python, and the run does not hold it. {again}")
    try:
        source = place if dataset is None else dataset
        log = load_dataset(source, Columns(**run.config["columns"]), policy.spaces)
    except InputError as error:
        raise InputError(f"{error} {again}" if dataset is None else str(error)) from error
    log.notes = {**log.notes, "min_episodes": run.config["min_episodes"]}
    own = policy.origin["episode_fingerprints"][0]
    if 2 * (learned := own.find_in(log)).sum() < own.learned.sum():
        name = place if dataset is None else "This log"
        raise InputError(f"{name} does not hold the episodes that the run learned from. {again}")
    return log, log.select(learned)


def _work_out(
    run: Run,
    policy: Policy,
    log: Dataset,
    learned: Dataset,
    valued: bool,
    known: Decisions | None = None,
) -> dict[str, Any]:
    """The tree is fitted to the episodes that the policy learned on, and valued on the others."""
    estimates, encoder = run.record["result"].get("estimates") or {}, log.spaces.observations
    advice, decisions = estimates.get("advice"), known or Decisions(policy, bounded(learned))
    found = {"version": VERSION, "complete": True, "mix": decisions.mix(), **NOTHING}
    simple = None
    if not ((advice and advice["keep"]) or encoder.image_shape or encoder.width > MOST_COLUMNS):
        with one_thread():
            simple = simplified(policy, decisions.data)
            found |= contents(decisions, simple) | {"complete": valued or simple is policy}
            estimate = estimates.get("off-policy") if simple is policy else None
            if simple is not policy and valued:
                estimate = advice.get("tree") if advice else _value(run, policy, simple, log)
        found["tree"]["estimate"] = estimate
    try:
        if simple is not None:
            save_policy(_in_place_of(policy, simple), run.path / TREE)
        write_atomically(run.path / FILE, json.dumps(found, indent=1))
    except CannotWrite as refusal:
        logging.getLogger("zoo").warning(f"{refusal} The run keeps no tree of rules.")
    return found


def _value(run: Run, policy: Policy, simple: Policy, log: Dataset) -> dict[str, Any] | None:
    unseen: Array = ~np.any(
        [each.find_in(log) for each in policy.origin["episode_fingerprints"]], 0
    )
    if unseen.sum() < 2:
        return None
    estimator = Estimator(log, run.config["gamma"], np.random.default_rng(run.config["seed"]))
    found = estimator.appraise(estimator.choices(simple), estimator.sample(unseen)).as_reported()
    return dict(json.loads(json.dumps(found.outline() | {"reason": found.reason})))


def _in_place_of(policy: Policy, simple: Policy) -> Policy:
    """With the policy's masks and origin. Its critic is of other decisions."""
    tree = copy.copy(simple)
    tree.attach(policy)
    if simple is not policy:
        tree.critic = None
        tree.origin = {**policy.origin, "algorithm": f"{policy.origin['algorithm']}-tree"}
    return tree
