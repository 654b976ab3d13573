"""A result in a few lines, for people."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.plugin import Link

Line = tuple[str, str]


def shown(path: Path) -> str:
    """A path as the user would type it here."""
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def number(value: float | None, digits: int = 4) -> str:
    """A few significant digits, with an exponent only at the extremes."""
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    """`1 episode`, `2,000 episodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def run_summary(result: Mapping[str, Any], dataset: str | None, links: list[Link]) -> str:
    """How a run went, where its policy is and what to type next."""
    folder = Path(result["run"])
    subject = Path(dataset or "").name or result["mdp"]
    heading = f"{result['algorithm']} on {subject}, seed {result['seed']}: "
    heading += "converged" if result["converged"] else result["status"]
    if result["iterations"] is not None:
        steps = f"{counted(result['steps'], 'step')}, " if result["steps"] else ""
        iterations = counted(result["iterations"], "iteration")
        heading += f" after {steps}{iterations}, {result['learn_seconds']:.1f} s"
    lines = [("error", result["error"])] if result["error"] else []
    lines += _steering(result, folder)
    if other := result["eval_mdp"]:
        arguments = ", ".join(f"{key}={value}" for key, value in other["mdp_args"].items())
        role = "which it did not learn from" if dataset else "where it learned"
        lines += [("in", f"{result['mdp']}, {role}:"), *_measurements(result)]
        place = other["mdp"] + f" with {arguments}" * bool(arguments)
        lines.append(("in", f"{place}, where it was evaluated while it learned:"))
        lines += _measurements(defaultdict(lambda: None, other, gamma=result["gamma"], findings=[]))
    else:
        lines += _measurements(result)
    if any(each and each.get("brief") for each in (result, other)):
        lines.append(("", "The run afforded only so many episodes. `zoo eval` plays more."))
    if change := (result.get("action_mix") or {}).get("summary"):
        lines.append(("actions", f"{change}. `zoo report` says for whom."))
    lines += [("note", finding) for finding in result["findings"]]
    if (folder / "policy.safetensors").exists():
        failed = result["status"] == "failed"
        last_good = " (the last good one)" if failed and not result["best"] else ""
        lines.append(("policy", shown(folder / "policy.safetensors") + last_good))
    if result["status"] == "finished":
        command = "zoo eval {}" if result["mdp"] else "zoo predict {} FILE"
        for each in (result["estimates"] or {}).values():
            command = each.get("next", command)
        lines.append(("next", command.format(shown(folder))))
    lines += [(link.label, link.text) for link in links if link.value]
    return _layout(heading, lines, result)


def evaluation_summary(result: Mapping[str, Any]) -> str:
    """The result of `evaluate`."""
    heading = f"{result['algorithm'] or 'The'} policy on {result['mdp'] or 'the log'}"
    return _layout(heading, _measurements(result), result)


def _steering(result: Mapping[str, Any], folder: Path) -> list[Line]:
    """Why the run stopped, and which policy it saved, where either is not the usual."""
    lines = []
    if (goal := result["goal"]) and goal["reached"]:
        how = f"over {counted(goal['episodes'], 'episode')}" if goal["episodes"] else "exactly"
        text = f"at the goal of {goal['return']:g}, with a mean return of {number(goal['mean'])}"
        lines += [("stopped", f"{text} {how}"), ("", f"To go on: zoo resume {shown(folder)}")]
    elif result["stopped_by"] == "listener":
        lines.append(("stopped", "by a listener"))
    elif goal:
        why = "it converged" if result["stopped_by"] == "convergence" else "the budget ended"
        lines.append(("stopped", f"{why} before the return was shown to reach {goal['return']:g}"))
    if best := result["best"]:
        which = f"the policy of iteration {best['iteration']:,}"
        which += f" ({counted(best['steps'], 'step')})" * bool(best["steps"])
        which = "the last policy" if best["iteration"] == result["iterations"] else which
        scored = ", scored afresh below" if result["status"] == "finished" else " so far"
        lines.append(("saved", f"{which}, the best of {best['candidates']}{scored}"))
    if drawn := result["sampling"]:
        why = "as asked" if drawn["why"] == "asked" else "since only that reached the goal"
        if drawn["why"] == "better":
            where = f"in {drawn['episodes']} other episodes" if drawn["episodes"] else "exact value"
            why = f"which beats its mode: {number(drawn['sampling'])} against "
            why += f"{number(drawn['mode'])} ({where})"
        lines.append(("saved", f"the policy that samples its actions, {why}"))
    return lines


def _measurements(result: Mapping[str, Any]) -> list[Line]:
    lines = []
    if log := result["dataset"]:
        whole, held = (counted(log[key], "episode") for key in ("episodes", "held_out_episodes"))
        steps = counted(log["transitions"], "transition")
        unseen = log["held_out_episodes"] == log["episodes"] or "cross_fitted_groups" in log
        lines.append(("log", f"{whole}, {steps}" + ("" if unseen else f"; {held} held out")))
    if result["return_mean"] is not None:
        text, episodes = number(result["return_mean"]), counted(result["episodes"], "episode")
        if interval := result["return_interval"]:
            margin, spread = (interval[1] - interval[0]) / 2, number(result["return_std"], 3)
            text += f" +/- {number(margin, 2)} (95% interval; {episodes}, deviation {spread})"
        else:
            alike = ", all alike: too few for an interval" * (result["episodes"] > 1)
            text += f" ({episodes}{alike})"
        lines += [("return", text), *_beside(result, "return_mean")]
    if (success := (result.get("info") or {}).get("is_success")) is not None:
        lines.append(("success", f"{success:.1%} of the episodes that said, by info['is_success']"))
    if capped := result.get("capped_episodes"):
        lines.append(("", _capped(capped, result.get("capped_at"))))
    if result["optimal_value"] is not None:
        values = f"{number(result['value'], 7)}, optimum {number(result['optimal_value'], 7)}"
        resets = result.get("sampled_starts")
        exact = f"exact for the starts of {resets:,} resets" if resets else "exact"
        lines.append(("value", f"{values} ({exact}, gamma {result['gamma']:g})"))
        lines += _beside(result, "value")
    for name, score in (result["scores"] or {}).items():
        lines += [(name.replace("_", " "), number(score)), *_beside(result, name)]
    if share := result.get("random_share"):
        where = "where the policy's log showed it nothing"
        lines.append(("note", f"{100 * share:.3g}% of the actions were random, {where}."))
    if outside := result.get("outside_bounds"):
        opening = outside.partition(":")[0]
        if not any(finding.startswith(opening) for finding in result.get("findings", ())):
            lines.append(("note", outside))
    return lines


def _beside(result: Mapping[str, Any], key: str) -> list[Line]:
    """The same measure of random play and of the first policy, where the run has it."""
    names = {"random": "random play", "first": "the first policy"}
    names |= {"first": "the first critic"} if key == "value_error" else {}
    parts = []
    for name, each in (result.get("baselines") or {}).items():
        if key in each:
            count = each.get("episodes")
            how = f" ({counted(count, 'episode') if count else 'exact'})" * (key == "return_mean")
            parts.append(f"{number(each[key])} for {names[name]}{how}")
        elif key == "return_mean" and "error" in each:
            parts.append(f"nothing for {names[name]} ({each['error']})")
    return [("", "against " + " and ".join(parts))] if parts else []


def _capped(count: int, steps: int | None) -> str:
    from zoo_core.mdp import EPISODE_CAP

    cut = f"{counted(count, 'episode')} did not end and got cut at {steps or EPISODE_CAP:,} steps"
    if steps in (None, EPISODE_CAP):
        return f"{cut} (--mdp-arg max_episode_steps=N)"
    return f"{cut}, the most that this evaluation plays: the return leaves out the rest"


def _layout(heading: str, lines: list[Line], result: Mapping[str, Any]) -> str:
    width = max((len(label) for label, _ in lines), default=0)
    body = "\n".join([heading, *(f"  {label:{width}}  {text}" for label, text in lines)])
    return "\n\n".join([body, *(each["summary"] for each in (result["estimates"] or {}).values())])
