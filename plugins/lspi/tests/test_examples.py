import runpy
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name):
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr("sys.argv", [name, "--quick"])
        runpy.run_path(Path(__file__).parents[3] / "examples" / f"{name}.py", run_name="__main__")
        assert Path(f"{name}.png").stat().st_size > 5000
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


def test_state_values_oscillate_on_four_states_where_lspi_does_not(example):
    swings, four, _ = example("lspi_chains")
    assert swings[-4:] == ["RRRR", "LLLL", "RRRR", "LLLL"]
    assert four[-1] == "RRLL"


def test_a_thousand_episodes_balance_the_pendulum(example):
    episodes, mean, *_ = example("lspi_pendulum")[-1]
    assert episodes == "1000"
    assert float(mean) >= 2850


def test_every_lambda_nears_the_boyan_weights(example):
    for line in example("lstd_boyan"):
        assert list(map(float, line[-4:])) == pytest.approx([-24, -16, -8, 0], abs=0.7)
