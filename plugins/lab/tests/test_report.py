import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
import zoo_data
from zoo_lab import report, tune
from zoo_lab.reporting import charts
from zoo_lab.reporting.groups import sort_runs
from zoo_lab.reporting.maps import directions, maps

pytestmark = pytest.mark.usefixtures("toys")
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1140,1400"""


def train(*names, **options):
    return zoo_core.train(*names, track=False, eval_episodes=2, **options)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.pictures, self.text = [], [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.pictures += [value for name, value in attributes if name == "alt"]

    def handle_data(self, data):
        self.text += data


def cells(figure, title):
    [axes] = [each for each in figure.axes if each.get_title() == title]
    return axes.collections[0].get_array()


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
def test_a_browser_draws_the_page_and_shows_a_script_as_text():
    run = train("api", "garnet", out="<script>", iterations=30)
    page = report(run)
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [BROWSER, *FLAGS.split(), *["--no-sandbox"] * as_root, "--user-data-dir=profile"]
    shown = subprocess.run(
        [*command, "--dump-dom", f"--screenshot={Path('page.png').resolve()}", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    document = Page(shown.stdout)
    assert "script" not in document.tags
    assert "<h1>&lt;script&gt;</h1>" in shown.stdout
    assert all(link.startswith("data:") for link in document.links)
    for words in ("Oscillation:", "greedy loss", "regressor.kind", "Loss against the optimum"):
        assert words in document.text
    # Below the legend, only the curves have this blue.
    pixels = np.asarray(Image.open("page.png").convert("RGB"), int)[300:]
    assert (abs(pixels - (0, 114, 178)).max(axis=2) < 40).sum() > 1000


def test_the_panels_of_a_small_model_show_every_iteration_and_agree():
    def note(training):
        truth.append(training.plan.mdp.value(training.policy, training.plan.discount))

    truth = []
    run = train("api", "garnet", iterations=40, listeners=[note])
    [problem] = sort_runs([run], {})
    panels = {
        axes.get_title(): axes.lines
        for figure in (charts.learning_curves(problem), charts.diagnosis_curves(problem))
        for axes in figure.axes
    }
    for title in ("Exact value", "Discounted value from the start"):
        assert panels[title][0].get_ydata() == pytest.approx(truth)
        assert any(line.get_ydata()[0] == run.optimal_value for line in panels[title])
    assert panels["Gain of an update"][0].get_ydata()[1:] == pytest.approx(np.diff(truth))
    assert "‖V* - V^π‖∞ ≤" in report(run).read_text("utf-8")


def test_seeds_share_a_curve_with_students_interval():
    runs = [train("toys.py:Dial", "toys.py:Coin", steps=40, seed=seed) for seed in range(3)]
    other = train("toys.py:Dial", "toys.py:Coin", steps=40, skill=0.25)
    [problem] = sort_runs([*runs, other], {})
    assert [group.label for group in problem.groups] == ["Dial skill=0.5", "Dial skill=0.25"]
    x, mean, margin = problem.groups[0].curve("train_return", problem.axis)
    returns = np.array([[row["train_return"] for row in run.metrics()] for run in runs])
    assert x.tolist() == [10, 20, 30, 40]
    assert mean == pytest.approx(returns.mean(axis=0))
    assert margin == pytest.approx(4.3027 * returns.std(axis=0, ddof=1) / 3**0.5, rel=1e-4)


def test_a_grid_is_mapped_as_it_is_laid_out():
    figure = maps(train("value-iteration", "CliffWalking-v1", gamma=1.0))
    values, visits = (
        cells(figure, "Value that the policy earns"),
        cells(figure, "Where the policy goes"),
    )
    assert values.shape == (4, 12)
    assert (values[3, 0], values[2, 11], values.mask[3, 11]) == (-13, -1, True)
    assert visits.mask[:2].all()
    assert visits[2].filled(0) == pytest.approx(1 / 13)
    lake = zoo_core.load_mdp("FrozenLake-v1")
    assert directions(lake.model, 4).tolist() == [[0, -1], [1, 0], [0, 1], [-1, 0]]


def test_a_plane_is_mapped_with_its_first_column_across():
    figure = maps(run := train("lspi", "MountainCar-v0", steps=400, iterations=2, evaluations=0))
    corner = np.array([[-1.2, 0.07]], np.float32)
    believed = cells(figure, "Value that the critic believes")
    assert believed[-1, 0] == pytest.approx(run.policy.critic.v(corner)[0], rel=1e-4)
    assert cells(figure, "Where the training data lies").sum() == pytest.approx(1)
    assert maps(train("lspi", "CartPole-v1", steps=100, iterations=1, evaluations=0)) is None


@pytest.mark.usefixtures("in_process")
def test_a_folder_of_odd_runs_makes_one_page(zoo, toys):
    zoo_data.save_dataset(zoo_data.collect("toys.py:Coin", episodes=50), "$\\x$ <b>.csv")
    train("toys.py:Script", dataset="$\\x$ <b>.csv", iterations=2)
    train("toys.py:Dial", lambda: toys.Coin(), steps=20, diagnose=False)
    with pytest.raises(zoo_core.RunFailed):
        train("toys.py:Dial", "toys.py:Coin", steps=50, fault="diverge")
    tune("toys.py:Dial", "toys.py:Coin", trials=3, seeds=1, steps=20, track=False, diagnose=False)
    document = Page(Path(zoo.json("report runs")["report"]).read_text())
    for words in (
        "$\\x$ <b>.csv",
        "The dial flew off.",
        "There are no maps.",
        "off-policy estimate",
    ):
        assert words in document.text
    assert "The score of each trial" in document.pictures


def test_nothing_but_a_report_is_overwritten(zoo):
    run = train("toys.py:Dial", "toys.py:Coin", steps=10, diagnose=False, evaluations=0)
    Path("mine.html").write_text("mine")
    Path("empty").mkdir()
    assert "zoo did not make it" in zoo.refusal("report", run, "--out mine.html")
    assert "a .html file" in zoo.refusal("report", run, "--out toys.py")
    assert "no folder" in zoo.refusal("report", run, "--out no/page.html")
    assert "no run or policy" in zoo.refusal("report missing")
    assert "no run to report on" in zoo.refusal("report empty")
    assert Path("mine.html").read_text() == "mine"
    (run.path / "report.html").write_text('<meta name="generator" content="zoo report 0">')
    assert "Dial" in report(run).read_text()
