"""Gathers what the page says, and fills its template."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib.style
import numpy as np

from zoo_core import InputError, Run
from zoo_core.registry import core_version
from zoo_core.runs import counted, number
from zoo_lab import results
from zoo_lab.diagnosis.exact import FORMULAS
from zoo_lab.measures import estimate_in, flag_counts
from zoo_lab.reporting import charts
from zoo_lab.reporting.groups import Group, Problem, flat_config, margin
from zoo_lab.reporting.maps import maps

MEASURES = {
    "believed": "Value that the critic believes",
    "earned": "Discounted value that the policy earns",
    "earned_sampling": "The same, if it draws its actions",
    "beyond_limit": "Left out by the time limit, at its mean reward",
    "loss": "Loss against the optimum",
    "entropy": "Entropy, if it draws its actions",
    "explained_variance": "Explained variance of the critic",
    "residual_on_data": "Bellman residual on the training data",
    "residual_on_policy": "Bellman residual on the policy's visits",
    "uncovered": "Share of visits that the data does not cover",
    "concentrability": "Concentrability of the policy",
    "optimal_concentrability": "Concentrability of an optimal policy",
}
MOST_MAPS = 12


def render(
    title: str,
    parents: Sequence[Run],
    problems: Sequence[Problem],
    decision: Mapping[str, Any] | None,
) -> str:
    """The whole page. The template escapes every value."""
    colours = {group.label: group.colour for problem in problems for group in problem.groups}
    mapped = [group for problem in problems for group in problem.groups][:MOST_MAPS]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo_lab.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    with matplotlib.style.context(["default", charts.STYLE]):
        return templates.get_template("page.html").render(
            title=title,
            decision=decision,
            version=core_version(),
            parents=[_parent(parent, colours) for parent in parents],
            problems=[_problem(problem, mapped) for problem in problems],
        )


def _parent(parent: Run, colours: Mapping[str, str]) -> dict[str, Any]:
    result = parent.record["result"]
    tuned = "trials" in result
    rankings = [result["confirmation"]] if tuned else [*result["problems"], result["overall"]]
    return {
        "kind": "Tuning" if tuned else "Comparison",
        "verdict": result["verdict"],
        "failures": result["failures"],
        "settings": results.settings_text(result["settings"]) if result.get("settings") else None,
        "trials": charts.inline(charts.trials(result["trials"])) if tuned else None,
        "rankings": [
            {
                "heading": results.heading(ranking, result["seeds"]),
                "picture": charts.inline(charts.intervals(ranking, colours)),
                "table": [results.HEADER, *map(results.cells, ranking["rows"])],
                "improvements": results.improvement_rows(ranking),
            }
            for ranking in filter(None, rankings)
        ],
    }


def _problem(problem: Problem, mapped: Sequence[Group]) -> dict[str, Any]:
    groups = problem.groups
    cells = {key: [_measure(group, key) for group in groups] for key in MEASURES}
    if cells["earned_sampling"] == cells["earned"]:
        del cells["earned_sampling"]
    if set(cells["beyond_limit"]) <= {"-", "0", "0 ± 0"}:
        del cells["beyond_limit"]
    rows = [[MEASURES[key], *row] for key, row in cells.items() if set(row) != {"-"}]
    return {
        "name": problem.name,
        "has_seeds": any(len(group.runs) > 1 for group in groups),
        "samples": any(group.has("diagnosis/earned_mode") for group in groups),
        "draws": any(
            group.has("diagnosis/entropy") and group.has("diagnosis/gap_error") for group in groups
        ),
        "learning": charts.inline(charts.learning_curves(problem)),
        "diagnosis": charts.inline(charts.diagnosis_curves(problem)),
        "measures": rows and [["Of the saved policy", *(group.label for group in groups)], *rows],
        "groups": [_group(group, any(group is each for each in mapped)) for group in groups],
    }


def _measure(group: Group, key: str) -> str:
    """The mean over seeds, with its 95% interval."""
    diagnoses = (run.record["result"].get("diagnosis", {}) for run in group.runs)
    values = [each[key] for each in diagnoses if key in each]
    if not values:
        return "-"
    if None in values:
        return "infinite" + (f" in {values.count(None)} of {len(values)}" if values[1:] else "")
    spread = f" ± {number(float(margin(np.array(values))), 2)}" if len(values) > 1 else ""
    return number(float(np.mean(values)), 3) + spread


def _terms(bound: dict[str, Any]) -> list[str]:
    """What a bound is made of, and which pairs make it infinite."""
    sentences, missing = [], bound.get("missing", {})
    if terms := bound.get("terms"):
        shown = {key: "infinite" if v is None else number(v, 3) for key, v in terms.items()}
        sentences.append(
            f"{bound['name']}: the inherent Bellman error is {shown['inherent']}. The sampling "
            f"error is {shown['sampling']}, from {counted(terms['samples'], 'sample')} for "
            f"{counted(terms['features'], 'feature')}. C, over all policies, is "
            f"{shown['concentrability']}. After {counted(terms['iterations'], 'iteration')} the "
            f"start adds {shown['start']}."
        )
    if count := missing.get("count"):
        pairs = [f"action {p['action']} in state {p['state']}" for p in missing["likeliest"]]
        sentences.append(
            f"The bound “{bound['name']}” is infinite, since the data lacks "
            f"{counted(count, 'pair')}: {'; '.join(pairs)}{'; …' * (count > len(pairs))}."
        )
    return sentences


def _group(group: Group, with_maps: bool) -> dict[str, Any]:
    first, picture, why_not = group.runs[0], None, None
    try:
        picture = charts.inline(maps(first)) if with_maps else None
    except InputError as error:
        why_not = str(error)
    found = first.record["result"].get("diagnosis", {}).get("bounds", [])
    bounds = [
        [each["name"], FORMULAS.get(each["name"], ""), each["where"]]
        + [number(each[key], 3) for key in ("loss", "bound")]
        for each in found
    ]
    notes: dict[str, list[str]] = {}
    for run in group.runs:
        for sentence in filter(None, [run.record["error"], *run.record["findings"]]):
            notes.setdefault(sentence, []).append(run.name)
    return {
        "label": group.label,
        "colour": group.colour,
        "seeds": counted(len(group.runs), "run"),
        "flags": [
            f"{flag} in {n} of {len(group.runs)}" for flag, n in flag_counts(group.runs).items()
        ],
        "first": first.name,
        "runs": _runs(group.runs),
        "notes": [(", ".join(names), sentence) for sentence, names in notes.items()],
        "estimates": [each["summary"] for each in (first.result["estimates"] or {}).values()],
        "bounds": bounds
        and [["Bound", "Formula", "Measured in", "Real loss or error", "At most"], *bounds],
        "terms": [sentence for each in found for sentence in _terms(each)],
        "maps": picture,
        "no_maps": why_not,
        "settings": [(k, v) for k, v in flat_config(first).items() if v not in (None, [])],
    }


def _runs(runs: Sequence[Run]) -> list[list[str]]:
    """A line for each run, without the columns that none of them fills."""
    keys = {"return_mean": "return", "random": "random play", "first": "first policy"}
    keys |= {"value": "exact value", "optimal_value": "optimum"}
    keys |= {"estimate": "off-policy estimate", "steps": "samples", "iterations": "iterations"}
    keys["learn_seconds"] = "seconds"
    estimates = (estimate_in(run.record["result"]) for run in runs)
    found: list[dict[str, Any]] = [
        run.result
        | {
            key: (run.baselines or {}).get(key, {}).get("return_mean")
            for key in ("random", "first")
        }
        | {"estimate": each.get("value") if each.get("reliable", True) else "not reliable"}
        for run, each in zip(runs, estimates, strict=True)
    ]
    keys = {key: text for key, text in keys.items() if any(each[key] is not None for each in found)}
    lines = [
        [run.name, each["status"], *(_cell(each[key]) for key in keys)]
        for run, each in zip(runs, found, strict=True)
    ]
    return [["run", "status", *keys.values()], *lines]


def _cell(value: float | str | None) -> str:
    return "-" if value is None else value if isinstance(value, str) else number(value)
