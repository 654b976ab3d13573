import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import zoo_core
import zoo_data
from zoo_core.plugin import Algorithm, Budget
from zoo_core.registry import registry
from zoo_lab import compare

pytestmark = pytest.mark.usefixtures("toys")
GOOD, POOR = "toys.py:Dial,skill=0.9", "toys.py:Dial,skill=0.2"
ON_COIN = "--mdp toys.py:Coin --steps 50 --evaluations 0 --eval-episodes 20 --no-track"
QUIET = {"steps": 50, "evaluations": 0, "eval_episodes": 20, "track": False}


def stamps(folder):
    return {p.parent.name: p.stat().st_mtime_ns for p in Path(folder).glob("*/policy.safetensors")}


def policies(folder):
    return {p.parent.name: p.read_bytes() for p in Path(folder).glob("*/policy.safetensors")}


@pytest.mark.usefixtures("in_process")
class TestRanking:
    def test_a_clear_lead_wins(self, zoo):
        answer = zoo("compare", POOR, GOOD, ON_COIN)
        assert answer.status == 0
        assert f"{GOOD} wins" in answer.out
        assert "return, 5 seeds, up to 50 samples each" in answer.out
        [problem] = zoo.json("compare", POOR, GOOD, ON_COIN)["problems"]
        best, worst = problem["rows"]
        assert (best["iqm"], worst["iqm"]) == pytest.approx((4.5, 1.0), abs=0.3)
        assert best["interval"][0] <= best["iqm"] <= best["interval"][1]
        assert best["samples"] == worst["samples"] == 50
        assert problem["beats"] == {GOOD: {POOR: 1}, POOR: {GOOD: 0}}

    def test_no_winner_among_equals_or_from_few_seeds(self):
        twins = compare({"a": GOOD, "b": GOOD}, "toys.py:Coin", **QUIET)
        assert (twins.winner, twins.problems[0]["beats"]["a"]) == (None, {"b": 0.5})
        few = compare([GOOD, POOR], "toys.py:Coin", seeds=3, **QUIET)
        assert few.winner is None
        assert "at least 4 seeds" in few.verdict

    def test_several_problems_count_alike_whatever_their_scale(self, toys):
        found = compare([GOOD, POOR], [toys.Coin, lambda: toys.Coin(-1000.0)], seeds=4, **QUIET)
        assert [problem["winner"] for problem in found.problems] == [GOOD, POOR]
        assert found.winner is None
        assert list(found.iqm.values()) == pytest.approx([0.5, 0.5], abs=0.15)
        assert "all problems" in str(found)

    def test_everyone_gets_the_largest_default_budget(self):
        from zoo_core.runs import make_plan
        from zoo_lab.comparison.contestants import enter

        configs = {name: {"algorithm": name} for name in ("lspi", "q-learning", "fqi")}
        own = [make_plan(each, {"mdp": "CartPole-v1"}).config.steps for each in configs.values()]
        assert len(set(own)) > 1
        budgets = {entry.plan.config.steps for entry in enter(configs, "CartPole-v1").values()}
        assert budgets == {max(filter(None, own))}

    def test_a_shared_setting_goes_to_those_that_have_it(self):
        found = compare(
            ["toys.py:Dial", GOOD, "toys.py:Script"], "toys.py:Coin", seeds=1, skill=0.1, **QUIET
        )
        skills = [runs[0].config["settings"].get("skill") for runs in found.groups.values()]
        assert skills == [0.1, 0.9, None]

    def test_predictors_are_ranked_by_their_error(self):
        found = compare(
            ["td,learning_rate=1e-6", "lstd"], "random-walk", seeds=1, **QUIET | {"steps": 2000}
        )
        [problem] = found.problems
        assert [row["label"] for row in problem["rows"]] == ["lstd", "td,learning_rate=1e-6"]
        assert 0 < problem["rows"][0]["iqm"] < problem["rows"][1]["iqm"]

    @pytest.mark.parametrize(
        ("flags", "how"),
        [("--seeds 1", "by cross-fitting"), ("--seeds 4 --holdout 0.2", "on held-out episodes")],
    )
    def test_a_log_ranks_by_estimates(self, zoo, flags, how):
        zoo_data.save_dataset(zoo_data.collect("toys.py:Coin", episodes=400), "log.csv")
        right, wrong = (f"toys.py:Script,actions=[{action}]" for action in (1, 0))
        words = ("compare", wrong, right, "--dataset log.csv --gamma 1 --iterations 1 --no-track")
        found = zoo.json(*words, flags, "--out work")
        [problem] = found["problems"]
        assert how in problem["measure"]
        assert zoo.json(*words, flags.removesuffix("--holdout 0.2"), "--out work") == found
        assert found["winner"] == right
        assert [row["iqm"] for row in problem["rows"]] == pytest.approx([5, 0], abs=0.5)
        assert problem["logged_value"] == pytest.approx(2.5, abs=0.4)

    def test_a_diverged_run_counts_as_the_worst_and_is_not_repeated(self):
        contestants = [f"{GOOD},fault=diverge", POOR]
        first = compare(contestants, "toys.py:Coin", seeds=2, **QUIET)
        poor, diverged = first.problems[0]["rows"]
        assert (diverged["diverged"], diverged["iqm"]) == (2, min(poor["scores"]))
        before = stamps(first)
        assert compare(contestants, "toys.py:Coin", seeds=2, **QUIET).failures == first.failures
        assert stamps(first) == before


@pytest.mark.usefixtures("in_process")
class TestRunningAgain:
    def test_more_seeds_reuse_the_old_ones(self):
        first = compare([GOOD, POOR], "toys.py:Coin", seeds=2, **QUIET)
        before = stamps(first)
        grown = compare([POOR, GOOD], "toys.py:Coin", seeds=3, **QUIET)
        assert grown.path == first.path
        assert len(stamps(grown)) == 6
        assert stamps(grown).items() > before.items()

    def test_changed_arguments_or_files_never_meet_old_results(self, zoo):
        Path("prize.py").write_text("PRIZE = 1.0\n")
        Path("env.py").write_text(
            "import toys\ndef make():\n    import prize\n    return toys.Coin(prize.PRIZE)\n"
        )

        def folder(**changes):
            return compare([GOOD], "env.py:make", seeds=1, **QUIET | changes).path

        folders = [folder(), folder(steps=60), folder(noise=0.0), folder(gamma=0.5)]
        Path("prize.py").write_text("PRIZE = 2.0\n")
        assert len({*folders, folder()}) == 5
        message = zoo.refusal("compare", GOOD, POOR, ON_COIN, "--out", folders[0])
        assert "differs in its contestants and problems" in message

    def test_an_edit_to_an_installed_plugin_starts_anew(self, monkeypatch, caplog):
        (package := Path("elsewhere/mine")).mkdir(parents=True)
        (package / "__init__.py").write_text(Path("toys.py").read_text() + "import mine_helper\n")
        Path("elsewhere/mine_helper.py").write_text("")
        monkeypatch.syspath_prepend("elsewhere")
        mine = Algorithm("mine", "mine:Dial", "", "own", {"online": Budget(10)})
        monkeypatch.setitem(registry().algorithms.claims, "mine", [(registry().plugins[0], mine)])

        def folder():
            return compare(["mine"], "chain-walk", seeds=1, **QUIET).path

        with caplog.at_level("INFO", "zoo"):
            folders = [folder(), folder()]
        assert caplog.text.count("Reused 1 finished run in runs/compare-chain-walk") == 1
        for file in (package / "more.py", Path("elsewhere/mine_helper.py")):
            file.write_text("EDITED = True\n")
            folders.append(folder())
        assert folders[0] == folders[1]
        assert len(set(folders)) == 3

    @pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
    def test_it_continues_in_a_moved_or_copied_project(self, move):
        Path("old").mkdir()
        shutil.copy("toys.py", "old")
        zoo_data.save_dataset(zoo_data.collect("toys.py:Coin", episodes=30), "old/log.csv")
        options = {"dataset": "log.csv", "iterations": 1, "seeds": 1, "track": False}

        def run_in(project):
            with contextlib.chdir(project):
                found = compare(["toys.py:Script"], "toys.py:Coin", **options)
            return found.name, stamps(found)

        before = run_in("old")
        move("old", "new")
        assert run_in("new") == before

    def test_an_upgrade_keeps_the_runs_and_says_so(self, monkeypatch, caplog):
        (library := Path("site-packages/library.py")).parent.mkdir()
        library.write_text("")
        monkeypatch.setattr("zoo_lab.jobs.identity._installed_code", lambda *_: {library})
        before = stamps(compare([GOOD], "toys.py:Coin", seeds=1, out="c", **QUIET))
        library.write_text("NEW = True")
        found = compare([GOOD], "toys.py:Coin", seeds=2, out="c", **QUIET)
        assert stamps(found).items() > before.items()
        assert "installed code has changed" in found.record["findings"][1] in caplog.text

    def test_work_of_the_first_release_is_known_by_its_runs(self):
        first = compare([GOOD], "toys.py:Coin", seeds=1, **QUIET)
        del first.record["hashes"]
        first.update()
        folder = first.path.rename(first.path.with_name(first.name[:-8] + "01234567"))
        with pytest.raises(zoo_core.InputError, match="differs in its steps"):
            compare([GOOD], "toys.py:Coin", seeds=1, out=folder, **QUIET | {"steps": 60})
        os.utime("toys.py", (0, time.time() + 60))
        with pytest.raises(zoo_core.InputError, match=r"toys\.py: written after"):
            compare([GOOD], "toys.py:Coin", seeds=1, out=folder, **QUIET)
        os.utime("toys.py", (0, 0))
        before = stamps(folder)
        for _ in range(2):
            assert stamps(compare([GOOD], "toys.py:Coin", seeds=1, **QUIET)) == before

    def test_python_objects_are_told_apart_by_what_they_hold(self, toys):
        def folder(prize):
            return compare([toys.Dial], lambda: toys.Coin(prize), seeds=1, **QUIET).path

        assert folder(1.0) == folder(1.0) != folder(2.0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{GOOD} {GOOD} {ON_COIN}", "is there twice"),
        (f"{GOOD} lpsi {ON_COIN}", "Did you mean 'lspi'"),
        (f"{GOOD} value-iteration {ON_COIN}", "needs a tabular model"),
        (f"{GOOD},skill=2 {ON_COIN}", "skill is 2"),
        (f"{GOOD},steps=9 {ON_COIN}", "the same steps"),
        (f"{GOOD} {ON_COIN} --set skil=1", "Did you mean 'skill'"),
        (f"{GOOD} {ON_COIN} --seeds 0", "--seeds is 0"),
        (f"{GOOD} {ON_COIN} --jobs 0", "--jobs is 0"),
        (f"{GOOD} {ON_COIN} --mdp toys.py:Coin", "Give each once"),
        (f"{GOOD} {ON_COIN} --cluster nowhere", "No installed executor"),
        (f"{GOOD} {ON_COIN} --send missing.bin", "no file or folder"),
        (f"{GOOD} {ON_COIN} --out .", "already holds other files"),
        (f"missing.toml {ON_COIN}", "Cannot read"),
        ("lstd lspi --mdp chain-walk", "only beside other predictors"),
        ("lspi", "needs a generative model"),
    ],
)
def test_bad_input_is_refused_before_any_work(zoo, words, message):
    assert message in zoo.refusal("compare", words)
    assert not Path("runs").exists()


def test_settings_of_a_contestant_may_hold_commas():
    from zoo_lab.comparison.contestants import read_contestants

    [own] = read_contestants(['api,hidden=8,8,features={kind="rbf",centres=3},gamma=0.5']).values()
    assert own["settings"] == {"hidden": "8,8", "features": {"kind": "rbf", "centres": 3}}
    assert own["gamma"] == 0.5


def test_failed_jobs_are_reported_the_rest_finish_and_a_second_try_completes(zoo):
    crash, bug = (f"{GOOD},fault={fault}" for fault in ("crash", "raise"))
    words = ("compare", crash, bug, POOR, ON_COIN, "--seeds 1 --jobs 1 --out c")
    answer = zoo(*words, "--json")
    found = json.loads(answer.out)
    assert answer.status == 1
    assert "2 of 3 runs failed" in answer.err
    errors = [failure["error"] for failure in found["failures"]]
    assert "process died" in errors[0]
    assert errors[1] == "KeyError('a bug')"
    assert found["winner"] is None
    assert [row["label"] for row in found["problems"][0]["rows"] if row["iqm"]] == [POOR]
    Path("healthy").touch()
    assert zoo.json(*words)["failures"] == []


def test_an_interrupted_comparison_keeps_its_progress_and_ends_with_the_same_policies(in_process):
    words = f"compare {GOOD},fault=print {POOR},fault=stall {ON_COIN} --steps 2000 --seeds 2 --json"
    command = [sys.executable, "-m", "zoo_core", *words.split(), "--jobs", "2", "--out", "cut"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            while process.poll() is None and len(list(Path().glob("*.stalled"))) < 2:
                time.sleep(0.05)
            workers = [psutil.Process(int(file.stem)) for file in Path().glob("*.stalled")]
        finally:
            process.send_signal(signal.SIGTERM)
        out, err = process.communicate()
    assert (process.returncode, out) == (143, b"")
    assert b"chatter" in err
    assert b"The same command will do what is missing" in err
    assert not any(worker.is_running() and worker.status() != "zombie" for worker in workers)
    runs = [zoo_core.Run(path.parent) for path in Path("cut").glob("*/run.json")]
    assert sorted(run.status for run in runs) == ["finished"] * 2 + ["interrupted"] * 2
    assert all(run.steps > 0 and (run.path / "checkpoint.safetensors").exists() for run in runs)
    done = {run.name: stamps("cut")[run.name] for run in runs if run.status == "finished"}
    Path("healthy").touch()
    for out in ("cut", "whole"):
        compare(words.split()[1:3], "toys.py:Coin", seeds=2, out=out, **QUIET | {"steps": 2000})
    assert stamps("cut").items() > done.items()
    assert policies("cut") == policies("whole")
    assert len(set(policies("cut").values())) == 4


@pytest.mark.usefixtures("in_process")
def test_runs_are_nested_in_mlflow_and_the_report_is_attached(zoo):
    found = compare([GOOD, POOR], "toys.py:Coin", seeds=1, **QUIET | {"track": True})
    with contextlib.closing(sqlite3.connect("mlflow.db")) as database:
        query = "select run_uuid, value from tags where key = 'mlflow.parentRunId'"
        parents = dict(database.execute(query))
        statuses = database.execute("select status from runs").fetchall()
    assert parents == {runs[0].mlflow_run_id: found.mlflow_run_id for runs in found.groups.values()}
    assert statuses == [("FINISHED",)] * 3
    page = Path(zoo.json("report", found.mlflow_run_id)["report"])
    [attached] = Path("mlartifacts").rglob("report.html")
    assert found.mlflow_run_id in attached.parts
    assert attached.read_bytes() == page.read_bytes()
