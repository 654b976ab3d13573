"""Checks of how an algorithm presents itself."""

import subprocess
import sys
import tomllib

from zoo_core.plugin import Algorithm
from zoo_core.registry import load_target, registry
from zoo_core.runs.config import Config, config_text
from zoo_core.testing.trial import CheckFailed

HEAVY = ("numpy", "scipy", "gymnasium", "torch", "numba", "sklearn", "pandas", "jax", "mlflow")
PROBE = "import importlib, sys; importlib.import_module(sys.argv[1]); print(*sys.modules)"


def registration_is_light(algorithm: Algorithm) -> None:
    """Every `zoo` command imports every entry-point module."""
    [(owner, _)] = registry().algorithms.claims[algorithm.name]
    probe = [sys.executable, "-P", "-c", PROBE, owner.module]
    loaded = subprocess.run(probe, capture_output=True, text=True, check=True).stdout.split()
    if heavy := [name for name in HEAVY if name in loaded]:
        raise CheckFailed(
            f"Importing {owner.module} loads {', '.join(heavy)}, which slows every command. Import "
            'only zoo_core.plugin there and in its package, and name the learner as "module:Class".'
        )


def settings_are_described(algorithm: Algorithm) -> None:
    """`zoo info` prints each setting with its default and its description."""
    for name, field in load_target(algorithm.target).settings_class.model_fields.items():
        if not field.description or field.is_required():
            raise CheckFailed(f'Declare {name} as `setting(default, "what it does")`.')
        if name in Config.model_fields:
            raise CheckFailed(f"Rename the setting {name}: every run has an option of that name.")


def settings_survive_the_config_file(algorithm: Algorithm) -> None:
    """A run's saved config has to repeat it."""
    settings_class = load_target(algorithm.target).settings_class
    before = settings_class().plain()
    after = settings_class(**tomllib.loads(config_text(before))).plain()
    if changed := [name for name in before if before[name] != after[name]]:
        raise CheckFailed(f"Give {changed[0]} a type that TOML can hold: it comes back changed.")
