"""Resolves and checks what the user asked for, before any run opens."""

import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.arrays import Rng
from zoo_core.envs.arguments import record
from zoo_core.envs.loading import load_mdp
from zoo_core.envs.translation import translate
from zoo_core.envs.vector_mdp import VectorMDP
from zoo_core.envs.wrapping import listed
from zoo_core.errors import InputError
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.episode_fingerprints import EpisodeFingerprints
from zoo_core.experience.leakage import leaks
from zoo_core.experience.loading import load_dataset
from zoo_core.experience.online import OnlineSource
from zoo_core.experience.pooling import Pooling
from zoo_core.experience.sources import DatasetSource, GenerativeSource, ModelSource, Source
from zoo_core.learner import Learner
from zoo_core.mdp import MDP, GenerativeMDP, TabularMDP
from zoo_core.plugin import Access, Algorithm, Budget
from zoo_core.policies import UniformPolicy
from zoo_core.registry import load_target, registry
from zoo_core.runs.batch_sizes import for_batch
from zoo_core.runs.config import Config, combine
from zoo_core.runs.matching import NEEDS, find_algorithm, fitting, misfit, offered_access
from zoo_core.runs.record import exists
from zoo_core.schedules import schedules_in, value_of
from zoo_core.settings import Settings, plain, validate
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.code import IN_MEMORY


@dataclass(frozen=True)
class Split:
    """A log, divided between the learner and the verdict."""

    whole: Dataset
    """In the policy's spaces, with rare labels pooled."""
    training: Dataset
    held_out: Dataset | None
    episode_fingerprints: EpisodeFingerprints
    as_read: Dataset
    """Before anything was pooled."""
    notes: list[str]
    """Which columns leak, what was pooled, and what was kept though it is rare."""

    @classmethod
    def of(cls, as_read: Dataset, config: Config) -> "Split":
        """Hold a share of the episodes out, cap the rest at `steps`, and pool what is rare."""
        held = as_read.held_out(config.holdout)
        training = as_read.select(~held) if held.any() else as_read
        if config.steps is not None and config.steps < len(training):
            training = replace(training, transitions=training.transitions[: config.steps])
        pooling = Pooling(training, config.min_episodes)
        spaces = pooling.spaces(declared=config.mdp is not None)
        whole = pooling.log(as_read, spaces)
        training = whole if training is as_read else pooling.log(training, spaces)
        training = pooling.without_outliers(training)
        rest = whole.select(held) if held.any() else None
        learned = ~held & (np.cumsum(~held) <= training.n_episodes)
        same_actions = spaces.actions == as_read.spaces.actions
        fingerprints = EpisodeFingerprints.of(whole, learned, same_actions)
        notes = leaks(as_read) + pooling.notes()
        return cls(whole, training, rest, fingerprints, as_read, notes)


@dataclass(frozen=True)
class Plan:
    """A run that is known to make sense."""

    config: Config
    algorithm: Algorithm
    settings: Settings
    spaces: Spaces
    discount: float
    mdp: MDP | None
    split: Split | None
    eval_mdp: MDP | None = None
    """Where the run evaluates as it learns, if not in `mdp`."""

    @property
    def notes(self) -> list[str]:
        """Sentences for the run's summary."""
        return self.split.notes if self.split else []

    @property
    def has_memory(self) -> bool:
        """Whether the policy will act on its whole episode so far."""
        return self.algorithm.memory and bool(getattr(self.settings, "memory", None))

    def rng(self, purpose: str, *position: int) -> Rng:
        """A stream of the run's seed that no other purpose shares."""
        return np.random.default_rng([self.config.seed, zlib.crc32(purpose.encode()), *position])

    def make_source(self) -> Source:
        """The one view of the MDP or the log that the learner gets."""
        config, mdp = self.config, self.mdp
        common = (self.discount, Budget(config.steps, config.iterations), config.device)
        if self.split is not None:
            return DatasetSource(self.split.training, mdp, *common)
        if config.access == "model" and isinstance(mdp, TabularMDP):
            return ModelSource(mdp, *common)
        if config.access == "generative" and isinstance(mdp, GenerativeMDP):
            return GenerativeSource(mdp, self.rng("source"), *common)
        assert mdp is not None
        return OnlineSource(mdp, self.rng("source"), *common, config.env_processes)

    def make_learner(self, source: Source) -> Learner[Any, Any]:
        """The learner, before its first step."""
        for name in schedules_in(self.settings):  # A function should fail now, not in an hour.
            for tenth in range(10):
                value_of(self.settings, name, tenth / 10)
        learner: type[Learner[Any, Any]] = load_target(self.algorithm.target)
        return learner(self.settings, source, self.rng("learner"))

    def plain(self) -> dict[str, Any]:
        """The resolved config as JSON types, with paths that hold in any working folder."""
        registered = self.algorithm in registry().algorithms.all()
        names = {
            "algorithm": self.algorithm.name if registered else plain(self.algorithm.target),
            "mdp": self.mdp.name if self.mdp else None,
            "dataset": place_of(self.config.dataset),
            "init": place_of(self.config.init),
            "wrap": list(self.mdp.wrappers) if self.mdp else [],
            "mdp_args": {key: record(value) for key, value in sorted(self.config.mdp_args.items())},
            "eval_mdp": self.eval_mdp.name if self.eval_mdp and self.config.eval_mdp else None,
            "eval_mdp_args": {k: record(v) for k, v in sorted(self.config.eval_mdp_args.items())},
            "settings": self.settings.plain(),
        }
        return self.config.model_copy(update=names).plain()


def make_plan(*layers: Mapping[str, Any]) -> Plan:
    """Resolve defaults, then presets, then each layer of config; refuse what cannot work."""
    config = validate(Config, combine(*layers), "config")
    if config.algorithm is None:
        raise InputError("Name an algorithm: `zoo list` shows them.")
    algorithm = find_algorithm(config.algorithm)
    settings_class = load_target(algorithm.target).settings_class
    mdp, whole = _load_inputs(config, algorithm)
    spaces = whole.spaces if whole else mdp.spaces  # type: ignore[union-attr]
    offered = offered_access(mdp, whole is not None)
    if reason := misfit(algorithm, spaces, offered):
        others = ", ".join(each.name for each in fitting(spaces, offered))
        raise InputError(
            f"{algorithm.name} cannot learn from {mdp.name if mdp and not whole else 'this log'}: "
            f"{reason}. Installed algorithms that can: {others or 'none'}."
        )
    preset = _preset(algorithm, settings_class, mdp, bool(whole)) if config.presets else {}
    access = _choose_access(algorithm, offered, config.access or preset.get("access"))
    budget = algorithm.access[access]
    defaults = {"steps": budget.steps, "iterations": budget.iterations} | preset
    if access in algorithm.by_access:
        defaults = combine(defaults, algorithm.by_access[access])
    if algorithm.goal == "selection":
        defaults["holdout"] = 0
    if config.iterations is not None:
        defaults["steps"] = None
    merged = combine(settings_class.defaults_for(spaces), defaults, *layers, {"access": access})
    if merged.get("gamma") is None:
        merged["gamma"] = mdp.discount if mdp else MDP.discount
    given, what = config.settings, f"setting for {algorithm.name}"
    _check_memory(algorithm, settings_class, given.get("memory"))
    config = validate(Config, merged, "config")
    settings = validate(settings_class, config.settings, what)
    if access == "online" and isinstance(mdp, VectorMDP) and mdp.is_sized:
        fitted = for_batch(settings, defaults["steps"], mdp.num_envs, given)
        same = {"access": access, "gamma": config.gamma}
        merged = combine(settings_class.defaults_for(spaces), defaults, fitted, *layers, same)
        config = validate(Config, merged, "config")
        settings = validate(settings_class, config.settings, what)
    assert config.gamma is not None
    _check_limits(config, algorithm, mdp)
    _check_steering(config, algorithm, mdp)
    split = Split.of(whole, config) if whole else None
    spaces = split.whole.spaces if split else spaces
    return Plan(
        config, algorithm, settings, spaces, config.gamma, mdp, split, _eval_mdp(config, spaces)
    )


def _load_inputs(config: Config, algorithm: Algorithm) -> tuple[MDP | None, Dataset | None]:
    if config.mdp is None and config.dataset is None:
        needs = " or ".join(NEEDS[access] for access in algorithm.access)
        hint = " `zoo list mdps` shows some MDPs." * (list(algorithm.access) != ["dataset"])
        raise InputError(f"{algorithm.name} needs {needs}.{hint}")
    if config.mdp is None and config.mdp_args:
        raise InputError("MDP arguments were given, and no MDP.")
    if config.mdp is None and listed(config.wrap):
        raise InputError("Wrappers were given, and no MDP.")
    mdp = None if config.mdp is None else load_mdp(config.mdp, config.mdp_args, config.wrap)
    if config.dataset is None:
        if config.columns.model_dump(exclude_defaults=True):
            raise InputError("Columns were named, and no --dataset.")
        return mdp, None
    return mdp, load_dataset(config.dataset, config.columns, mdp.spaces if mdp else None)


def _preset(
    algorithm: Algorithm, settings_class: type[Settings], mdp: MDP | None, offline: bool
) -> dict[str, Any]:
    # A preset is tuned by running the MDP, which learning from a log must not profit from.
    if mdp is None or offline:
        return {}
    known = {*settings_class.model_fields, "steps", "iterations", "gamma", "access"}
    from_mdp = {key: value for key, value in mdp.preset(algorithm.name).items() if key in known}
    if from_mdp.get("access") not in algorithm.access:
        from_mdp.pop("access", None)
    return combine(from_mdp, algorithm.presets.get(mdp.name, {}))


def _choose_access(algorithm: Algorithm, offered: list[Access], wanted: Access | None) -> Access:
    possible = [access for access in algorithm.access if access in offered]
    if wanted is not None and wanted not in possible:
        raise InputError(
            f"{algorithm.name} cannot use {wanted} access here, only {' or '.join(possible)}."
        )
    return wanted or possible[0]


def _check_memory(algorithm: Algorithm, settings_class: type[Settings], memory: object) -> None:
    field = settings_class.model_fields.get("memory")
    if memory == "gru" and (field is None or "gru" not in str(field.annotation)):
        others = ", ".join(each.name for each in registry().algorithms.all() if each.memory)
        raise InputError(
            f"{algorithm.name} cannot give its policy a memory. Installed algorithms that can: "
            f"{others or 'none'}. In a simulator, any can see the last few observations: "
            '--wrap "FrameStackObservation(4)"'
        )


def _check_limits(config: Config, algorithm: Algorithm, mdp: MDP | None) -> None:
    if config.device.partition(":")[0] not in algorithm.devices:
        devices = " or ".join(algorithm.devices)
        raise InputError(f"{algorithm.name} runs on {devices}, not on {config.device!r}.")
    if config.iterations is None and (config.access in ("model", "dataset") or not config.steps):
        raise InputError("This run would never end: give --iterations.")
    endless = isinstance(mdp, TabularMDP) and config.gamma == 1
    if endless and not math.isfinite(mdp.optimal_value(1.0)):  # type: ignore[union-attr]
        raise InputError(
            "With gamma 1 the values of this MDP are infinite, because rewards can go on for "
            "ever. Give a gamma below 1."
        )


def _check_steering(config: Config, algorithm: Algorithm, mdp: MDP | None) -> None:
    given = {
        "--stop-at": config.stop_at is not None,
        "--keep-best": config.keep_best,
        "--eval-mdp": config.eval_mdp is not None or config.eval_mdp_args,
        "--save sampling": config.save == "sampling",
    }
    for flag in filter(given.get, given):
        if mdp is None:
            raise InputError(f"{flag} needs an MDP to evaluate in: name one beside the log.")
        if algorithm.goal in ("prediction", "selection"):
            raise InputError(
                f"{flag} is for a policy that improves, as {algorithm.name}'s does not."
            )
    if config.keep_best and not config.evaluations:
        raise InputError("--keep-best chooses among the evaluations: give --evaluations above 0.")


def _eval_mdp(config: Config, spaces: Spaces) -> MDP | None:
    """Arguments alone change those of the MDP that is learned in. It has the same wrappers."""
    if config.eval_mdp is not None:
        mdp = load_mdp(config.eval_mdp, config.eval_mdp_args, config.wrap)
    elif config.eval_mdp_args:
        mdp = load_mdp(config.mdp, config.mdp_args | config.eval_mdp_args, config.wrap)
    else:
        return None
    try:
        translate(UniformPolicy(spaces), mdp.spaces)
    except InputError as error:
        raise InputError(f"Cannot evaluate in {mdp.name}. {error}") from None
    return mdp


def place_of(source: object) -> str | None:
    """How a run records a file, an MLflow id or a Python object that it was given."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        return f"{IN_MEMORY}a {type(source).__name__}"
    path = Path(source).expanduser()
    return str(path.resolve()) if exists(str(path)) else str(source)
