"""What to try next: Optuna's sampler, told of the trials so far."""

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import optuna
from optuna import distributions
from optuna.trial import TrialState

from zoo_core import InputError, Range
from zoo_core.errors import did_you_mean
from zoo_core.runs import Plan
from zoo_core.settings import overlay, plain, validate

Space: TypeAlias = Mapping[str, Range | Sequence[Any]]
RANDOM_TRIALS = 6


@dataclass
class Trial:
    """One choice of settings. Higher scores are better."""

    number: int
    settings: dict[str, Any]
    state: str = "running"
    """Or complete, pruned, unreliable or failed."""
    score: float | None = None
    stages: list[float] = field(default_factory=list)
    """The scores along the way."""

    @property
    def sort_key(self) -> tuple[float, float]:
        """Of trials that reach the same score, the one that got there sooner is better."""
        assert self.score is not None
        return self.score, sum(self.stages) / len(self.stages) if self.stages else self.score


def search_space(plan: Plan, fixed: Mapping[str, Any], chosen: Space) -> Space:
    """The ranges that the algorithm declares, but for settings that are fixed; then `chosen`."""
    settings_class, name = type(plan.settings), plan.algorithm.name
    declared = {k: v for k, v in settings_class.search_space().items() if k not in fixed}
    for key in chosen:  # A part of a schedule takes the place of the plain number.
        if "." in key and isinstance(declared.get(top := key.partition(".")[0]), Range):
            del declared[top]
    space = {**declared, **chosen}
    if not space:
        raise InputError(
            f"{name} has no setting left to tune. Give a range: --search KEY=LOW:HIGH. "
            f"`zoo info {name}` lists its settings."
        )
    for key, values in chosen.items():
        if (top := key.partition(".")[0]) not in settings_class.model_fields:
            hint = did_you_mean(top, settings_class.model_fields)
            raise InputError(f"{name} has no setting {top!r}.{hint}")
        if isinstance(values, Range):
            if not values.low < values.high or (values.log and values.low <= 0):
                raise InputError(
                    f"The range of {key} needs LOW < HIGH, and LOW > 0 on a log scale."
                )
            values = [values.low, values.high]
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"The search for {key} is {values!r}: give a Range or a list.")
        for value in values:
            tried = overlay(plan.config.settings, {key: value})
            validate(settings_class, tried, f"range for {name}")
    return space


class Search:
    """Proposes settings. The runs are the only record, so no Optuna storage is kept."""

    def __init__(self, space: Space, plan: Plan) -> None:
        self.choices = {k: plain(list(v)) for k, v in space.items() if not isinstance(v, Range)}
        self.distributions = {key: _distribution(plan, key, each) for key, each in space.items()}

    def propose(self, number: int, trials: Sequence[Trial]) -> dict[str, Any]:
        """The settings of a trial. The first has the defaults."""
        if number == 0:
            return {}
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=number)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(self._told(t) for t in trials if t.settings and t.state != "running")
            drawn = study.ask(self.distributions).params
        finally:
            optuna.logging.set_verbosity(verbosity)
        return {k: self.choices[k][v] if k in self.choices else v for k, v in drawn.items()}

    def _told(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """A failure is told as pruned at once, which keeps the sampler away from it."""
        choices, complete = self.choices, trial.state == "complete"
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if complete else TrialState.PRUNED,
            value=trial.score if complete else None,
            params={
                k: choices[k].index(v) if k in choices else v for k, v in trial.settings.items()
            },
            distributions=self.distributions,
            intermediate_values=dict(enumerate(trial.stages)),
        )


def _distribution(
    plan: Plan, key: str, values: Range | Sequence[Any]
) -> distributions.BaseDistribution:
    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(range(len(values)))
    *path, name = key.split(".")
    owner = validate(type(plan.settings), overlay(plan.config.settings, {key: values.low}), key)
    for step in path:
        owner = getattr(owner, step)
    annotation = type(owner).model_fields[name].annotation
    if "float" not in repr(typing.get_args(annotation) or annotation):
        return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)
