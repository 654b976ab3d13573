import pytest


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
