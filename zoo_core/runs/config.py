"""Everything that decides a run, and its TOML form."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomli_w

from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_core.plugin import Access
from zoo_core.settings import Settings, overlay, setting

MAX_BYTES = 10**7


class Config(Settings):
    """A run's inputs. Once resolved and saved, they reproduce it."""

    algorithm: Any = setting(None, "A registered name, or path.py:LearnerClass")
    mdp: Any = setting(None, "A registered name, a Gymnasium id, path.py:factory or an .npz model")
    dataset: Any = setting(None, "A log to learn from; an MDP beside it is only evaluated on")
    access: Access | None = setting(None, "How to draw on the MDP; by default the best it offers")
    steps: int | None = setting(None, "A hard cap on the transitions drawn for learning", ge=1)
    iterations: int | None = setting(None, "A cap on the learner's iterations", ge=1)
    stop_at: float | None = setting(None, "Stop once the mean return is shown to be at least this")
    seed: int = setting(0, "The seed of all randomness", ge=0, lt=2**63)
    gamma: float | None = setting(None, "The discount; by default the MDP's, or 0.99", ge=0, le=1)
    device: str = setting("cpu", "Where networks learn: cpu, cuda or cuda:N")
    init: Any = setting(None, "A run or policy file to start from")
    holdout: float = setting(0.2, "The share of a log's episodes kept for the verdict", ge=0, lt=1)
    min_episodes: int = setting(
        10, "Pool what fewer episodes of a log hold, so that the run is safe to share", ge=1
    )
    presets: bool = setting(True, "Use the settings that plugins ship for this MDP")
    diagnose: bool = setting(True, "Let installed plugins watch for distribution shift")
    eval_episodes: int | None = setting(
        None, "Episodes of the final evaluation; by default up to 100, as the run affords", ge=1
    )
    evaluations: int = setting(10, "Short evaluations along the way, for the curve", ge=0)
    keep_best: bool = setting(False, "Save the best of the evaluated policies, and not the last")
    save: Literal["better", "mode", "sampling"] = setting(
        "better", "Of a stochastic policy: its mode, sampling from it, or the better of the two"
    )
    eval_mdp: Any = setting(None, "Another MDP for the curve, --stop-at and --keep-best")
    checkpoint_seconds: float = setting(60.0, "The time between checkpoints", ge=0)
    env_processes: int | None = setting(
        None,
        "Processes that step the environments; by default idle cores, if steps are costly",
        ge=1,
    )
    wrap: Any = setting([], "Gymnasium wrappers around the environment, innermost first")
    mdp_args: dict[str, Any] = setting({}, "Arguments of the MDP")
    eval_mdp_args: dict[str, Any] = setting({}, "Arguments of the MDP that is evaluated on")
    columns: Columns = setting({}, "The roles of the log's columns")
    settings: dict[str, Any] = setting({}, "The algorithm's own settings")


def combine(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Layers of config, later over earlier. A key that `Config` lacks is a setting."""
    merged: dict[str, Any] = {"settings": {}, "mdp_args": {}, "columns": {}}
    for layer in layers:
        for key, value in layer.items():
            if key in ("settings", "mdp_args", "eval_mdp_args", "columns"):
                if not isinstance(value, Mapping | Settings):
                    raise InputError(f"{key} is {value!r}: it should be a table.")
                plain = value if isinstance(value, Mapping) else overlay({}, value)
                merge = dict.__or__ if key.endswith("mdp_args") else overlay
                merged[key] = merge(merged.get(key, {}), dict(plain))
            elif key in Config.model_fields:
                merged[key] = value
            else:
                merged["settings"] = overlay(merged["settings"], {key: value})
    return merged


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML file, or the `config.toml` of a run folder."""
    file = Path(path).expanduser()
    file = file / "config.toml" if file.is_dir() else file
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a TOML file in UTF-8: {error}") from error


def config_text(values: Mapping[str, Any]) -> str:
    """Plain values as TOML that `read_config` reads back."""
    return tomli_w.dumps(_to_toml(values))


def _to_toml(value: Any) -> Any:
    """TOML has no null. A setting's type tells None from the text "none"."""
    if isinstance(value, Mapping):
        return {key: _to_toml(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_toml(item) for item in value]
    return "none" if value is None else value
