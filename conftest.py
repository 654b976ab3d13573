"""Fixtures for the core's tests and every plugin's."""

import gc
import json
import os
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

for variable in [name for name in os.environ if name.startswith(("MLFLOW_", "ZOO_"))]:
    del os.environ[variable]
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries and the tests make millions of objects, which each collection would visit."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")


@dataclass
class Answer:
    status: int
    out: str
    err: str


class Zoo:
    """The `zoo` command, run in this process. Text is split at spaces; paths and lists are not."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *parts):
        from zoo_core.cli import main

        words = []
        for part in parts:
            whole = [os.fspath(part)] if isinstance(part, os.PathLike) else part
            words += part.split() if isinstance(part, str) else whole
        self.capsys.readouterr()
        return Answer(main(words), *self.capsys.readouterr())

    def json(self, *parts):
        """The result of a command that must succeed."""
        answer = self(*parts, "--json")
        assert answer.status == 0, answer.err
        return json.loads(answer.out)

    def refusal(self, *parts):
        """The message of a command that must be refused."""
        answer = self(*parts)
        assert (answer.status, answer.out) == (2, ""), answer
        assert "Traceback" not in answer.err
        return answer.err


@pytest.fixture
def zoo(capsys):
    return Zoo(capsys)


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs a script of examples/, sees that it drew its figure, and gives each line's words."""

    def run(name):
        import matplotlib

        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr("sys.argv", [name, "--quick"])
        monkeypatch.syspath_prepend(folder := Path(__file__).parent / "examples")
        with matplotlib.rc_context():
            runpy.run_path(folder / f"{name}.py", run_name="__main__")
        sys.modules.pop("style", None)
        assert Path(f"{name}.png").stat().st_size > 5000
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run
