"""What each release stored opens whole: its policies answer as they did, and its runs continue.

The runs were made in another folder, so each is a moved project too.
"""

import functools
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import zoo_core
from tests.support import ROOT
from zoo_core import Part, Stateful
from zoo_core.runs import load_config, make_plan
from zoo_core.settings import overlay
from zoo_core.storage import added, pack, renamed, unpack
from zoo_core.storage.parts import restore


@functools.cache
def files_in(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def extract(path, folder):
    for name, content in files_in(path).items():
        if "/" not in name or name.startswith(f"{folder}/"):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
    zoo_core.trust(folder)
    return zoo_core.Run(folder)


ARCHIVES = sorted((ROOT / "tests" / "stored").glob("*.tar.xz"))
STORED = [
    pytest.param(path, name, answers, id=f"{path.name.partition('.')[0]}: {name}")
    for path in ARCHIVES
    for name, answers in json.loads(files_in(path)["answers.json"]).items()
]
DRAWS_DIFFER = {"cpi-sampled"}
"""These now draw their random numbers in another order, so they continue on another path."""


def assert_answers(run, rows, expected):
    policy = run.policy
    rows = np.array(rows, policy.spaces.observations.dtype)
    assert (run.iterations, run.steps) == (expected["iterations"], expected["steps"])
    actions = policy.act(rows, rng=np.random.default_rng(0))
    assert np.allclose(actions, expected["actions"], atol=1e-3)
    if "values" in expected:
        assert np.allclose(policy.critic.v(rows), expected["values"], rtol=1e-2, atol=1e-3)


def test_version_1_has_every_algorithm_of_its_release():
    runs = [text for name, text in files_in(ARCHIVES[0]).items() if name.endswith("run.json")]
    assert {json.loads(text)["version"] for text in runs} == {1}
    assert len({json.loads(text)["config"]["algorithm"] for text in runs}) == 30


@pytest.mark.parametrize(("path", "name", "answers"), STORED)
def test_a_finished_run_opens_and_can_be_extended(path, name, answers):
    run = extract(path, f"finished/{name}")
    assert_answers(run, answers["rows"], answers["finished"])
    columns = {"columns": run.config["columns"]}  # A new run would ask what this one assumed.
    settings = make_plan(load_config(run.path), columns).plain()["settings"]
    assert overlay(settings, run.config["settings"]) == settings
    budget = {"iterations": run.iterations + 1} | ({} if run.dataset else {"steps": 3000})
    extended = zoo_core.resume(run, **budget)
    assert extended.iterations == run.iterations + (not run.converged)


def draw_noise_as_version_1_did(monkeypatch):
    """From the learner's own generator, after each minibatch."""
    import torch

    from zoo_neural.tracing import Traced

    construct, generators = Traced.__init__, []

    def eager(self, function, rng, *_):
        construct(self, function, rng, compiled=False)
        generators.append(rng)

    def drawn(how, shape):
        return torch.tensor(getattr(generators[-1], how)(tuple(shape), np.float32))

    monkeypatch.setattr(Traced, "__init__", eager)
    monkeypatch.setattr("zoo_neural.replay.BLOCK_NUMBERS", 1)
    monkeypatch.setattr(torch, "randn", lambda *shape, device: drawn("standard_normal", shape))
    monkeypatch.setattr(torch, "randn_like", lambda like: drawn("standard_normal", like.shape))
    monkeypatch.setattr(torch, "rand_like", lambda like: drawn("random", like.shape))


@pytest.mark.parametrize(("path", "name", "answers"), STORED)
def test_an_interrupted_run_ends_where_its_release_did(path, name, answers, monkeypatch):
    if name in ("sac", "td3-bc", "cql-continuous"):
        draw_noise_as_version_1_did(monkeypatch)
    run = extract(path, f"interrupted/{name}")
    assert run.status == "interrupted"
    assert_answers(run, answers["rows"], answers["interrupted"])
    [first] = run.metrics()
    resumed = zoo_core.resume(run)
    assert resumed.metrics()[0] == first
    assert resumed.iterations > 1
    if name in DRAWS_DIFFER:
        assert resumed.iterations == answers["finished"]["iterations"]
    else:
        assert_answers(resumed, answers["rows"], answers["finished"])


def test_a_stored_run_knows_its_log_and_its_spaces():
    run = extract(ARCHIVES[0], "interrupted/cql-labels")
    Path("fleet.csv").write_text(Path("fleet.csv").read_text().replace("keep", "hold"))
    with pytest.raises(zoo_core.InputError, match="has changed"):
        zoo_core.resume(run)


def test_a_stored_run_reads_its_log_as_it_did_where_a_new_one_would_ask():
    run = extract(ARCHIVES[0], "interrupted/fqi-done")
    with pytest.raises(zoo_core.InputError, match="time limit"):
        zoo_core.train("fqi", dataset="done.csv")
    assert zoo_core.resume(run).status == "finished"
    assert run.config["columns"]["pieces"] == "apart"


@dataclass
class Gauge(Part):
    kind = "test-gauge"
    migrations: ClassVar = {"level": renamed(height="level"), "unit": added(unit="m")}

    level: float
    unit: str


def test_a_part_gets_just_the_migrations_that_it_has_not_had():
    assert unpack({"$kind": "test-gauge", "height": 2}) == Gauge(2, "m")
    assert unpack({"$kind": "test-gauge", "$migrations": ["level"], "level": 2}) == Gauge(2, "m")
    assert unpack(pack(Gauge(2, "ft"))) == Gauge(2, "ft")
    with pytest.raises(zoo_core.InputError, match="newer release"):
        unpack(pack(Gauge(2, "ft")) | {"$migrations": ["level", "unit", "colour"]})


def test_a_state_gets_the_migrations_of_its_bases_and_its_members_once():
    class Counter(Stateful):
        remembers, count = ("count",), 0
        migrations = {"from-zero": lambda state: state | {"count": state["count"] - 1}}

    class Owner(Counter):
        remembers = ("inner",)
        migrations = {"inner": renamed(member="inner")}

    owner = Owner()
    owner.inner = Counter()
    restore(owner, {"count": 5, "member": {"count": 8}})
    restore(owner, owner.state())
    assert (owner.count, owner.inner.count) == (4, 7)


def test_a_stored_run_that_cycled_is_no_longer_called_converged():
    run = extract(ARCHIVES[0], "finished/value-iteration")
    record = json.loads(files_in(ARCHIVES[0])["finished/value-iteration/run.json"])
    for finding, converged in [("The policies cycle with period 2.", False), ("Other.", True)]:
        changes = {"findings": [finding], "result": record["result"] | {"converged": True}}
        (run.path / "run.json").write_text(json.dumps(record | changes))
        assert zoo_core.Run(run.path).converged == converged
