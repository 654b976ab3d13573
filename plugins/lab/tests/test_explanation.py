"""The report on a run from a log, against problems whose truth is known."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import zoo_core
import zoo_data
from zoo_core import InputError
from zoo_lab import advise, explain, report

TOWN, CALL = "<i>town</i>", "<script>call"
COLUMNS = {"obs": f"age,{TOWN},wealth,idle", "action": "offer", "ends": "terminated"}
FLAGS = ["--obs", COLUMNS["obs"], "--action", "offer", "--ends", "terminated", "--no-track"]


def effect(table):
    """A call pays for the old in two towns. Wealth moves the reward whatever is done."""
    return np.where((table.age > 50) & table[TOWN].isin(["<b>", "east"]), 2.0, -1.0)


def customers(seed, count=4000, strength=1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 2)).round(2), columns=["wealth", "idle"])
    table["age"] = rng.integers(20, 80, count)
    table[TOWN] = rng.choice(["<b>", "east", "west", "north"], count)
    table["offer"] = np.where(rng.random(count) < 0.5, CALL, "wait")
    reward = 10 + table.wealth + strength * effect(table) * (table.offer == CALL)
    return table.assign(reward=rng.normal(reward, 0.5))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def test_the_rules_the_columns_and_the_value_are_the_true_ones(zoo):
    customers(0).to_csv("log.csv", index=False)
    summary = zoo("train fqi-lcb --dataset log.csv --out run", *FLAGS).out
    moves = re.search(rf"the mix changes: wait (\d+)% to (\d+)%, {CALL} ", summary).groups()
    assert list(map(int, moves)) == pytest.approx([50, 76], abs=2)
    found = zoo.json("report run")["explanation"]
    assert found == explain("run")

    [rule] = [each for each in found["tree"]["rules"] if each["action"] == CALL]
    assert sorted(rule["when"]) == [f"{TOWN} is <b> or east", "age is above 50"]
    assert {each["name"] for each in found["columns"] if each["influence"] > 0.02} == {"age", TOWN}
    assert {each["name"] for each in found["columns"] if each["predicts"]} == {
        "age",
        TOWN,
        "wealth",
    }
    [more] = [each for each in found["changes"] if each["to"] == CALL]
    assert (sorted(more["when"]), more["from"]) == (sorted(rule["when"]), "wait")
    assert sum(each["share"] for each in found["changes"]) == pytest.approx(found["mix"]["changed"])

    fresh = customers(1, 20_000)
    called = zoo_data.predict("run/tree.safetensors", fresh)["action"] == CALL
    truth = np.mean(effect(fresh) * (called - 0.5))
    low, high = found["tree"]["estimate"]["gain_interval"]
    assert (low < truth < high, found["tree"]["estimate"]["episodes"]) == (True, 800)
    judged = zoo.json("eval run/tree.safetensors --dataset log.csv")["estimates"]["off-policy"]
    assert (judged["episodes"], low < judged["gain"] < high) == (800, True)
    zoo.json("export run/tree.safetensors --format onnx --out tree.onnx")
    inputs = {name: fresh[name].to_numpy(float) for name in ("age", "wealth", "idle")}
    inputs[TOWN] = fresh[TOWN].to_numpy(str)
    [offers] = onnxruntime.InferenceSession("tree.onnx").run(["offer"], inputs)
    assert np.array_equal(offers == CALL, called)

    page = Page(Path("run/report.html"))
    assert "script" not in page.tags
    assert "<i>town" not in Path("run/report.html").read_text(encoding="utf-8")
    for words in ("This policy beats today's", f"{TOWN} is <b> or east", "tree.safetensors"):
        assert words in page.text


def test_a_log_that_has_moved_or_changed_is_asked_for(zoo):
    customers(0, 1500).to_csv("log.csv", index=False)
    zoo.json("train fqi-lcb --dataset log.csv --out run", *FLAGS)
    shutil.move("log.csv", "moved.csv")
    for cause in ("no dataset at", "does not hold the episodes"):
        answer = zoo("report run --json")
        found, text = json.loads(answer.out)["explanation"], Page(Path("run/report.html")).text
        assert (answer.status, found["tree"], cause in answer.err) == (0, None, True)
        assert all(words in text for words in (cause, "--dataset", "The mix of actions", "beats"))
        customers(1, 1500).to_csv("log.csv", index=False)
    assert "does not hold the episodes" in zoo.refusal("report run --dataset log.csv")
    complete = zoo.json("report run --dataset moved.csv")["explanation"]
    Path("moved.csv").unlink()
    assert complete["tree"]["estimate"]
    assert zoo.json("report run")["explanation"] == complete


def test_a_log_from_python_is_explained_at_once_and_anew_after_a_resume():
    log, quiet = customers(0, 1500), {"track": False, "hidden": [8], "updates": 5}
    run = zoo_core.train("cql", dataset=log, columns=COLUMNS, iterations=1, **quiet)
    first = explain(run)
    assert first["tree"]["rules"]
    assert (first["tree"]["estimate"], "given from Python" in first["lacking"]) == (None, True)
    assert explain(run, log)["tree"]["estimate"]
    run = zoo_core.resume(run, dataset=log, iterations=8)
    assert explain(run)["tree"]["estimate"] is None
    with pytest.raises(InputError, match="no finished run from a log"):
        explain(zoo_core.train("value-iteration", "chain-walk", track=False))


def test_advice_shows_its_candidates_and_what_a_limit_costs():
    options = {"learners": "fqi-lcb", "jobs": 1, "track": False}
    run = advise(customers(0), columns=COLUMNS, limit=[f"{CALL}=10%"], **options)
    found, text = explain(run), Page(report(run)).text
    assert found["lacking"] is None
    assert 0.08 < found["mix"]["advised"][0] <= 0.1
    fresh = customers(1, 20_000)
    assert zoo_data.predict(found["tree"]["policy"], fresh)[f"probability_{CALL}"].mean() < 0.102
    # A quarter of the customers would gain 2, and a tenth may.
    assert found["advice"]["cost_of_limits"]["cost"] == pytest.approx(0.3, abs=0.08)
    for words in ("What the limit costs", "Given up", "What was tried", "(advised)", "limit: 10%"):
        assert words in text


def test_advice_to_keep_shows_no_policy():
    options = {"learners": "fqi-lcb", "jobs": 1, "track": False}
    run = advise(customers(0, 1500, strength=0), columns=COLUMNS, **options)
    text = Page(report(run)).text
    assert (explain(run)["tree"], run.result["action_mix"]["summary"]) == (None, None)
    assert not (run.path / "tree.safetensors").exists()
    assert all(words in text for words in ("Keep today's decisions", "What was tried"))
    assert not any(words in text for words in ("Advised", "Using it", "for whom"))


@pytest.mark.parametrize("real", [True, False], ids=["real", "two choices"])
def test_other_actions_are_shown_as_numbers_and_a_cost_as_a_cost(real):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["weight", "idle"])
    log["dose"] = 20 + 3 * log.weight + rng.normal(size=2000) if real else (log.weight > 0) * 1
    log["visits"], log["harm"] = rng.integers(2, size=2000), rng.normal(5, 1, 2000)
    columns = {"obs": "weight,idle", "action": "dose" if real else "dose,visits", "cost": "harm"}
    quick = {"iterations": 6, "updates": 50, "hidden": [16], "learning_rate": 0.01, "track": False}
    run = zoo_core.train("bc", dataset=log, columns=columns | {"ends": "terminated"}, **quick)
    found = explain(run, log)
    assert found["mix"]["today"][0] == pytest.approx(log.dose.mean(), abs=0.1)
    assert found["mix"]["actions"][0] == "dose"
    assert next(each for each in found["columns"] if each["name"] == "weight")["influence"] > 0.3
    assert "on average" in Page(report(run)).text
