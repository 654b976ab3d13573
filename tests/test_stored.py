"""What each release stored opens whole: its policies answer as they did, and its runs resume."""

import json
import zipfile

import numpy as np
import pytest

import zoo_core
from tests.support import ROOT
from zoo_core.config import read_config
from zoo_core.plan import make_plan

STORED = [
    pytest.param(path, folder, answers, id=f"{path.stem}: {folder}")
    for path in sorted((ROOT / "tests" / "stored").glob("*.zip"))
    for folder, answers in json.loads(zipfile.Path(path, "answers.json").read_text()).items()
]


def test_version_1_is_there():
    assert sum(case.id.startswith("version-1") for case in STORED) >= 30


@pytest.mark.parametrize(("path", "folder", "answers"), STORED)
def test_a_stored_run_opens_and_resumes(path, folder, answers):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(
            members=[n for n in archive.namelist() if "/" not in n or n.startswith(f"{folder}/")]
        )
    policy, run = zoo_core.load_policy(f"{folder}/policy.safetensors"), zoo_core.Run(folder)
    rows = np.array(answers["rows"], policy.spaces.observations.dtype)
    actions = policy.act(rows, rng=np.random.default_rng(0))
    assert np.allclose(actions, answers["actions"], atol=1e-4)
    if "values" in answers:
        assert np.allclose(policy.critic.v(rows), answers["values"], rtol=1e-3, atol=1e-4)
    assert (
        make_plan(read_config(folder)).plain()["settings"].items() >= run.config["settings"].items()
    )

    budget = {"iterations": run.iterations + 1} | ({} if run.dataset else {"steps": 400})
    resumed = zoo_core.resume(folder, **budget)
    assert resumed.status == "finished"
    assert resumed.iterations > run.iterations or run.converged
