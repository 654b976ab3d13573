"""Finding the columns that matter, and evening out the ends of records."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.logs.customers import Retention
from zoo_approx import evenly_censored, relevant_columns
from zoo_core.columns import Columns
from zoo_core.experience.loading import load_dataset


def kept(log, **columns):
    dataset = load_dataset(log, Columns(**columns), None)
    return {dataset.column_name(at) for at in relevant_columns(dataset)}


def test_causes_of_the_reward_the_end_and_the_masks_are_kept_and_proxies_are_not():
    causes = {"engagement", "tickets", "habit", "plan", "segment", "do_not_call"}
    assert kept(Retention().log(0, 8000), **Retention().columns) == causes


@pytest.mark.parametrize("seed", range(3))
def test_a_cause_of_a_cause_is_kept(seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(6000, 20))).add_prefix("c")
    log["c1"] += log.c2.shift(fill_value=0)
    log["c0"] += log.c1.shift(fill_value=0)
    log = log.assign(episode=np.arange(6000) // 10, action=rng.integers(2, size=6000))
    log["reward"] = rng.normal(log.c0 * (2 * log.action - 1))
    assert kept(log, obs="c*") == {"c0", "c1", "c2"}


def test_true_ends_keep_their_rate_where_records_stop():
    rng = np.random.default_rng(0)
    lives, records = rng.geometric(0.2, 20_000), rng.integers(3, 6, 20_000)
    lengths = np.minimum(lives, records)
    log = pd.DataFrame({"episode": np.repeat(np.arange(20_000), lengths), "x": 0.5, "reward": 1})
    log = log.assign(action=rng.integers(2, size=len(log)), terminated=0)
    log.loc[(np.cumsum(lengths) - 1)[lives <= records], "terminated"] = 1
    read = load_dataset(log, Columns(obs="x"), None)
    even = evenly_censored(read)
    assert read.transitions.terminated.mean() > 0.22
    assert even.transitions.terminated.mean() == pytest.approx(0.2, abs=0.005)
    assert even.n_episodes == read.n_episodes
