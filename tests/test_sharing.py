"""What few episodes of a log hold reaches no file that is uploaded or exported."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from gymnasium.spaces import Tuple
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import zoo_core
from tests.strategies import action_spaces, observation_spaces
from tests.support import QUIET
from zoo_core import Dataset, Transitions
from zoo_core.columns import Columns
from zoo_core.experience import Coverage, episodes_in, reached_range
from zoo_core.runs import Config, fitting, make_plan
from zoo_core.runs.plan import Split
from zoo_core.spaces import Labels, Spaces
from zoo_data import predict, save_dataset
from zoo_deploy.exporting import export
from zoo_lab import report
from zoo_lab.diagnosis.visits import Visits, load_visits
from zoo_lab.reporting.maps import _plane
from zoo_mlflow.privacy import shareable_file

LABELS = ("rare-illness", "held-out-illness", "7654321")
WEIGHT, DOSE, COST = 98765432109876.5, 4321.987, -31415.926
ROLES = {"episode": "patient", "action": "drug", "reward": "outcome", "ends": "terminated"}


def patients(count=100, length=3):
    """The drug should match the diagnosis. Patient 0 is unique, and has a long record."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(count), [10 * length] + [length] * (count - 1))
    log = pd.DataFrame({"patient": patient, "weight": rng.normal(70, 10, len(patient))})
    log["diagnosis"] = rng.choice(["cold", "flu"], count).astype(object)[patient]
    log["ward"] = rng.choice([11, 12], count)[patient]
    log["drug"] = rng.choice(["cold", "flu"], len(log))
    log["dose"] = rng.uniform(0, 10, len(log))
    log["outcome"], log["propensity"] = 1.0 * (log.drug == log.diagnosis), 0.5
    held = np.random.default_rng(0).permutation(count)[0]
    log.loc[patient == held, "diagnosis"] = LABELS[1]
    log.loc[patient == 0, ["diagnosis", "ward", "weight", "dose"]] = (
        LABELS[0],
        7654321,
        WEIGHT,
        DOSE,
    )
    return log


def plan_of(log, obs, **options):
    columns = ROLES | {"obs": obs} | options.pop("columns", {})
    return make_plan({"algorithm": "bc", "dataset": log, "columns": columns, **options})


def contents(path):
    """The text of a file, and every number in it."""
    arrays, text = [], path.read_bytes().decode("latin-1")
    if path.suffix == ".safetensors":
        with safe_open(path, "numpy") as file:
            arrays, text = [file.get_tensor(k) for k in file.keys()], file.metadata()["zoo"]  # noqa: SIM118
    elif path.suffix == ".onnx":
        arrays = [onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer]
    plain = "" if path.suffix == ".onnx" else re.sub(r'base64,[^"]*|\b[0-9a-f]{16,}\b', "", text)
    written = np.array(re.findall(r"-?\d+\.\d+", plain), float)
    return text, np.concatenate([written, *(a.ravel() for a in arrays if a.dtype.kind == "f")])


def leaks(files):
    found = set()
    for path in files:
        text, numbers = contents(path)
        found |= {(path.name, label) for label in LABELS if label in text}
        # Nor a mean or a range that the weight would have dragged along.
        found |= {(path.name, "weight") for x in numbers if WEIGHT / 1000 < abs(x) < WEIGHT * 2}
        found |= {
            (path.name, "dose") for x in numbers if np.isclose(x, [DOSE, DOSE / 2], 1e-4).any()
        }
    return found


def shared_files(run):
    export(run, "onnx", "policy.onnx")
    names = ("policy.safetensors", "run.json", "config.toml", "metrics.jsonl")
    return [Path("policy.onnx"), *(run.path / name for name in names)]


CASES = {
    "mixed": {"obs": "weight,diagnosis,ward", "categorical": "ward"},
    "table": {"obs": "diagnosis,ward", "categorical": "ward"},
    "doses": {"obs": "weight,diagnosis", "action": "dose"},
}


def offline_algorithms():
    """Each with the first of the logs that it can learn from, and those of doses with both."""
    cases = {}
    for case, columns in CASES.items():
        log = zoo_core.load_dataset(patients(), Columns(**ROLES | columns))
        for algorithm in fitting(log.spaces, ["dataset"]):
            cases.setdefault((algorithm.name, case == "doses"), case)
    return [(name, case) for (name, _), case in cases.items()]


@pytest.mark.parametrize(("algorithm", "case"), offline_algorithms())
def test_no_algorithm_gives_away_what_one_patient_had(algorithm, case):
    options = {"columns": ROLES | CASES[case], "iterations": 1, "gamma": 0.5, "track": False}
    assert not leaks(shared_files(zoo_core.train(algorithm, dataset=patients(), **options)))


def test_the_search_finds_all_of_it_once_pooling_is_off():
    found = set()
    for case in ("mixed", "doses"):
        options = {"columns": ROLES | CASES[case], "iterations": 1, "min_episodes": 1, **QUIET}
        run = zoo_core.train("bc", dataset=patients(), **options)
        found |= leaks(shared_files(run))
        Path("policy.onnx").unlink()
    for name in ("policy.safetensors", "policy.onnx"):
        assert {what for where, what in found if where == name} == {*LABELS, "weight", "dose"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("sharing"), patients(300)
    log.loc[0, "outcome"] = COST
    log.to_csv(folder / "log.csv", index=False)
    options = {"columns": ROLES | {"obs": "weight,diagnosis"}, "gamma": 0, "track": False}
    return zoo_core.train("pevi", dataset=folder / "log.csv", out=folder / "run", **options)


def test_the_report_and_the_mlflow_model_hold_none_of_it(run):
    export(run, "mlflow", "model")
    model = [Path("model/MLmodel"), *Path("model/data").rglob("*.*")]
    assert not leaks([report(run.path, out="report.html", track=False), *model])
    assert not np.isclose(contents(run.path / "policy.safetensors")[1], COST).any()


def test_a_map_shows_only_where_ten_episodes_have_been(run):
    visits = load_visits(run)
    plane, data = _plane(run.policy, None, visits, 10), visits["data"]
    shown = plane.arranged(np.isfinite(plane.shares(data, 10)))
    assert shown[:, :2].mean() > 0.5
    assert not shown[:, 2].any()
    for end, beyond in (
        (plane.centres[0][0], np.less_equal),
        (plane.centres[0][-1], np.greater_equal),
    ):
        assert len(set(data.episodes[beyond(data.rows[:, 0], end)])) >= 10


def test_a_pooled_or_new_label_is_answered_and_marked(run):
    rows = {"weight": [70.0] * 4, "diagnosis": ["flu", LABELS[0], "never-seen", "cold"]}
    answer = predict(run.path, rows)
    assert answer["unfamiliar"].tolist() == [False, True, True, False]
    assert answer["value"][1] == answer["value"][2]
    assert list(run.policy.predict(pd.DataFrame(rows))) == answer["action"].tolist()


def test_the_log_is_known_again_though_it_was_pooled(run):
    again = zoo_core.evaluate(run)
    assert again["dataset"] == run.dataset
    assert again["dataset"]["held_out_episodes"] == 60


def test_so_is_a_grown_log_that_is_pooled_differently():
    log = patients(300)
    log.loc[log.patient.between(100, 299) & (log.patient % 4 == 0), "diagnosis"] = "asthma"
    first, grown = (
        plan_of(log[log.patient < n], "weight,diagnosis", holdout=0) for n in (110, 300)
    )
    assert first.spaces != grown.spaces
    assert (
        first.split.episode_fingerprints.find_in(grown.split.whole).tolist()
        == [True] * 110 + [False] * 190
    )


def test_the_notes_name_columns_and_no_label():
    plan = plan_of(patients(), "weight,diagnosis")
    [note] = plan.notes
    assert "rare labels of diagnosis, outlying values of weight" in note
    assert LABELS[0] in plan.split.as_read.spaces.observations.space["diagnosis"].labels
    assert "remarks" not in plan.split.whole.notes


@pytest.mark.parametrize(("episodes", "kept"), [(9, False), (10, True)])
def test_a_label_needs_ten_training_episodes(episodes, kept):
    log = patients(300)
    log.loc[log.patient.between(1, episodes), "diagnosis"] = "gout"
    labels = plan_of(log, "diagnosis", holdout=0).spaces.observations.space["diagnosis"].labels
    assert ("gout" in labels) == kept


def test_a_scattered_code_is_pooled_and_numbered_states_are_kept():
    log = patients().assign(state=lambda log: log.patient % 3 + 1)
    log.loc[log.patient == 0, "state"] = 7321
    assert plan_of(log, "state").spaces.observations.space.labels == [1, 2, 3, -1]
    held_out = log.assign(state=np.where(log.diagnosis == LABELS[1], 7321, log.patient % 3 + 1))
    assert plan_of(held_out, "state").spaces == plan_of(log, "state").spaces
    log.loc[log.patient == 0, "state"] = 4
    plan = plan_of(log, "state")
    assert plan.spaces == plan.split.as_read.spaces
    assert "states of its table" in plan.notes[0]
    assert Coverage.of(plan.split.training).states.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("machines", "sites"), [(3, 3), (12, 4), (30, 10)])
def test_a_log_of_a_few_long_episodes_is_learned_as_it_is(machines, sites):
    rng, machine = np.random.default_rng(0), np.repeat(np.arange(machines), 200)
    log = pd.DataFrame({"patient": machine, "site": [f"s{n % sites}" for n in machine]})
    log["wear"] = rng.random(len(log)) + 100 * (machine % sites == 0)
    log["drug"] = rng.integers(2, size=len(log))
    log["outcome"] = 1.0 * (log.drug == machine % sites % 2)
    plan = plan_of(log, "wear,site", holdout=0)
    assert plan.spaces == plan.split.as_read.spaces
    for name, array in plan.split.as_read.transitions.arrays().items():
        assert np.array_equal(array, getattr(plan.split.training.transitions, name))
    assert re.search("nothing was pooled|Kept.*labels of site", plan.notes[0])
    coverage, rows = Coverage.of(plan.split.training), plan.split.training.transitions.observations
    assert np.mean(coverage.regions(plan.spaces.observations, rows) < 0) < 0.1


def test_named_states_that_episodes_pass_through_are_kept():
    rng = np.random.default_rng(0)
    places = rng.choice([-1, 1], (20, 40)).cumsum(axis=1).ravel()
    log = pd.DataFrame({"patient": np.repeat(np.arange(20), 40), "drug": rng.integers(2, size=800)})
    log = log.assign(room=[f"room {place}" for place in places], outcome=places)
    plan = plan_of(log, "room", holdout=0)
    assert plan.spaces == plan.split.as_read.spaces
    assert "labels of room" in plan.notes[0]


def test_what_a_few_episodes_reach_step_by_step_is_no_outlier():
    log = patients(length=10)
    log["month"] = log.groupby("patient").cumcount()
    plan = plan_of(log, "month,diagnosis", holdout=0)
    assert plan.split.training.transitions.observations[:, 0].max() == 99


def test_narrower_bounds_keep_the_doses_and_their_densities():
    log = patients().assign(propensity=0.1)
    plan = plan_of(log, "weight", holdout=0, columns={"action": "dose"})
    decoder, steps = plan.spaces.actions, plan.split.whole.transitions
    assert log.patient[log.dose >= decoder.leaf.high[0]].nunique() >= 10
    assert 9 < decoder.leaf.high[0] < 10
    doses = decoder.centre + decoder.radius * steps.actions[:, 0]
    assert doses == pytest.approx(log.dose.to_numpy(), abs=1e-3)
    assert steps.propensities / decoder.radius == pytest.approx(0.1)


def test_every_count_and_range_of_the_outline_rests_on_ten_episodes():
    log = patients(2000, 1)
    log["drug"] = np.where(log.patient.between(1, 9), "rare", log.drug)
    training = plan_of(log, "weight,diagnosis", holdout=0).split.training
    coverage = Coverage.of(training)
    assert coverage.counts[coverage.counts > 0].min() >= 10
    assert not coverage.counts[:, 2].any()
    assert (log.weight <= coverage.low[0]).sum() >= 10
    assert log.patient[log.weight >= coverage.high[0]].nunique() >= 10
    fresh = np.c_[np.random.default_rng(1).normal(70, 10, 2000), np.zeros(2000)]
    assert np.mean(coverage.regions(training.spaces.observations, fresh) < 0) < 0.02


def test_estimates_from_a_few_held_out_episodes_are_shown_and_not_uploaded():
    patients(30).to_csv("log.csv", index=False)
    columns = ROLES | {"obs": "weight,diagnosis"}
    run = zoo_core.train("fqi", dataset="log.csv", columns=columns, iterations=1, **QUIET)
    assert "logged_value" in json.dumps(run.estimates)
    assert b"logged_value" not in shareable_file(run, "run.json")
    assert "trees have leaves" in " ".join(run.findings)


@given(st.lists(st.lists(st.integers(0, 5), min_size=1), min_size=1), st.integers(1, 4))
def test_episodes_are_counted_and_not_rows(episodes, count):
    values, lengths = np.concatenate(episodes), np.array([len(each) for each in episodes])
    counts = episodes_in(values, np.repeat(np.arange(len(episodes)), lengths), 6)
    assert counts.tolist() == [sum(value in each for each in episodes) for value in range(6)]
    low, high = reached_range(values, np.cumsum(lengths) - lengths, count)
    assert (low, high) == (
        sorted(map(min, episodes))[:count][-1],
        sorted(map(max, episodes))[-count:][0],
    )


@given(observation_spaces, action_spaces, st.integers(1, 60), st.integers(1, 40))
def test_any_log_keeps_its_common_labels_and_is_known_again(others, actions, episodes, n_labels):
    rng, labels = np.random.default_rng(episodes), Labels([f"l{n}" for n in range(n_labels)])
    spaces = Spaces.of(Tuple([labels, others], seed=0), actions)
    encoder, steps = spaces.observations, Transitions.empty(3 * episodes, spaces)
    steps.observations[:] = [encoder.encode(encoder.space.sample())[0] for _ in range(len(steps))]
    steps.observations[:, 0] = (rng.geometric(0.4, episodes).clip(1, n_labels) - 1).repeat(3)
    steps.next_observations[:], steps.terminated[2::3] = steps.observations, True
    steps.actions[:], steps.rewards[:] = (
        spaces.actions.sample(len(steps), rng),
        rng.random(len(steps)),
    )
    log = Dataset(steps, spaces, {"columns": {"action": ["a"]}})
    split, held = Split.of(log, Config()), log.held_out(0.2)
    before = encoder.to_columns(steps.observations[::3][~held])[0]
    pooled = split.training.spaces.observations
    after = pooled.to_columns(split.training.transitions.observations[::3])[0]
    for old, new in zip(before, after, strict=True):
        assert old == new or (new == "(other)" and (before == old).sum() < 10)
    assert split.episode_fingerprints.find_in(log).tolist() == (~held).tolist()
    coverage, rows = Coverage.of(split.training), split.whole.transitions.observations
    regions = coverage.regions(pooled, rows)
    support = coverage.support(split.whole.spaces.actions, regions, split.whole.transitions.actions)
    assert not support[pooled.pooled(rows).any(axis=1)].any()


@pytest.mark.parametrize("given", ["file", "dataset"])
def test_a_log_with_doses_beyond_the_policys_bounds_is_judged_again(given):
    columns = Columns(**ROLES | CASES["doses"])
    patients().to_csv("log.csv", index=False)
    log = "log.csv" if given == "file" else zoo_core.load_dataset("log.csv", columns)
    run = zoo_core.train("bc", dataset=log, columns=columns, iterations=1, **QUIET)
    assert zoo_core.evaluate(run, dataset=log)["dataset"]["held_out_episodes"] == 20
    patients().eval("dose = dose * 1000").to_csv("milligrams.csv", index=False)
    with pytest.raises(zoo_core.InputError, match="outside the actions' range"):
        zoo_core.evaluate(run, dataset="milligrams.csv")


def test_fitted_values_are_not_truncated_at_one_patients_reward():
    log = patients()
    log.loc[0, "outcome"] = COST
    options = {"columns": ROLES | {"obs": "weight"}, "regressor": "ridge", "gamma": 0, **QUIET}
    run = zoo_core.train("fqi", dataset=log, **options)
    assert not np.isclose(contents(run.path / "policy.safetensors")[1], COST).any()


def stays(split_by, count=40):
    """Twelve stays of each patient. Only patient 0 has this weight, dose and diagnosis."""
    log = patients(count, 60).groupby("patient").head(60).reset_index(drop=True)
    columns = {"episode": "patient", "obs": "weight,diagnosis", "action": "dose"}
    if split_by == "gaps":
        days = log.index % 60 + log.index % 60 // 5 * 30
        log["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D")
    elif split_by == "ends":
        log["terminated"] = log.index % 5 == 4
    else:
        log["next_diagnosis"], log["next_weight"] = "discharged", log.weight
    return log, columns | {"reward": "outcome"}


@pytest.mark.parametrize("split_by", ["gaps", "ends", "rows that do not follow"])
def test_the_pieces_of_one_patient_count_once(split_by):
    log, columns = stays(split_by)
    split = make_plan({"algorithm": "bc", "dataset": log, "columns": columns}).split
    assert split.whole.n_episodes >= 12 * 40
    assert (split.training.n_groups, split.held_out.n_groups) == (32, 8)
    assert not set(split.training.groups) & set(split.held_out.groups)
    assert not set(LABELS) & set(split.whole.spaces.observations.space["diagnosis"].labels)
    assert split.training.transitions.observations.max() < 1000
    assert split.whole.spaces.actions.space.high.max() < 11
    assert Coverage.of(split.training).high.max() < 1000
    assert Visits.of_log(split.training).episodes.max() == 31


def test_named_episodes_outlast_saving_and_may_be_taken_apart():
    log, columns = stays("gaps")
    read = zoo_core.load_dataset(log, Columns(**columns))
    save_dataset(read, "saved.csv")
    assert np.array_equal(zoo_core.load_dataset("saved.csv").groups, read.groups)
    apart = zoo_core.load_dataset(read, Columns(pieces="apart"))
    drawn = np.random.default_rng(0).permutation(480)[:96]
    assert set(np.flatnonzero(apart.held_out(0.2))) == set(drawn)


def test_a_few_named_episodes_hold_out_pieces_and_pool_nothing():
    log, columns = stays("ends", count=3)
    plan = make_plan({"algorithm": "bc", "dataset": log, "columns": columns})
    assert plan.split.held_out.n_episodes == 7
    assert "nothing was pooled" in plan.notes[0]
