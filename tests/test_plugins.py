import json
import os
import subprocess
import sys
from dataclasses import astuple
from importlib import metadata
from pathlib import Path

import pytest

from tests.support import ROOT, command
from zoo_core import registry as registry_module
from zoo_core.registry import Registry


def install(folder):
    """As pip installs a stranger's package, into a folder that only this test sees."""
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, folder], check=True)
    return os.environ | {"PYTHONPATH": str(Path("site").resolve())}


def answer_of(environment, words):
    done = command(*words.split(), "--json", env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_new_plugin_installs_passes_its_tests_and_learns(zoo):
    zoo.json("plugin new my-method")
    [learner] = Path("my-method").glob("*/learner.py")
    assert len(learner.read_text().splitlines()) < 80
    environment = install("./my-method")
    assert "my-method" in [each["name"] for each in answer_of(environment, "list")]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "my-method"], env=environment, check=True)
    words = "train my-method CartPole-v1 --steps 20000 --eval-episodes 10 --no-track"
    assert answer_of(environment, words)["return_mean"] > 100


def test_a_new_neural_plugin_passes_its_checks_and_learns(zoo):
    zoo.json("plugin new my-network --neural")
    environment = install("./my-network")
    checks = answer_of(environment, "check my-network")["checks"]
    assert any("paths agree" in each["name"] for each in checks)
    words = "train my-network CartPole-v1 --steps 15000 --eval-episodes 10 --no-track"
    assert answer_of(environment, words)["return_mean"] > 100


@pytest.mark.parametrize("name", ["ppo", "../up", "2fast", 'a"b', "mine"])
def test_a_new_plugin_needs_a_free_and_plain_name(zoo, name):
    Path("mine").write_text("kept")
    assert name in zoo.refusal("plugin new", name)
    assert [path.read_text() for path in Path().iterdir()] == ["kept"]


def test_the_example_plugin_adds_an_algorithm_an_mdp_a_command_and_a_listener():
    environment = install(ROOT / "examples" / "plugin")
    words = "train expected-sarsa machine --mdp-arg levels=4 --steps 10000 --no-track"
    result = answer_of(environment, words + " --eval-episodes 2")
    assert result["value"] > 0.95 * result["optimal_value"]
    assert any("lately earned" in finding for finding in result["findings"])
    rows = answer_of(environment, "optimum machine --mdp-arg levels=4 --gamma 0 --gamma 0.9")
    assert [row["value"] for row in rows] == pytest.approx([1, result["optimal_value"]])
    assert answer_of(environment, "check expected-sarsa")["passed"]


@pytest.fixture
def with_plugin(monkeypatch):
    """Adds a one-module distribution to this process, and reads the registry again."""

    def add(name, source, requires="zoo-core"):
        about = Path(f"site/{name}-1.0.dist-info")
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\nRequires-Dist: {requires}\n")
        (about / "entry_points.txt").write_text(f"[zoo]\n{name} = {name}\n")
        Path(f"site/{name}.py").write_text("from zoo_core.plugin import *\n" + source)
        monkeypatch.syspath_prepend(Path("site").resolve())
        sys.modules.pop(name, None)
        registry_module.registry.cache_clear()

    yield add
    registry_module.registry.cache_clear()


def offering(name):
    description = (
        f"Algorithm({name!r}, 'tests.support:QLearner', '', 'x', {{'online': Budget(100)}})"
    )
    return f"@hookimpl\ndef zoo_algorithms(): return [{description}]\n"


@pytest.mark.parametrize(
    ("source", "requires", "message"),
    [
        ("import not_there", "zoo-core", "No module named 'not_there'"),
        ("raise SystemExit(3)", "zoo-core", "SystemExit"),
        (offering("new"), "zoo-core>=9", "wants zoo-core>=9"),
        ("def zoo_run_started(training): pass", "zoo-core", "lacks @hookimpl"),
        ("@hookimpl\ndef zoo_algoritms(): pass", "zoo-core", "zoo_algoritms"),
        ("@hookimpl\ndef zoo_algorithms(): return ['text']", "zoo-core", "expected"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(zoo, with_plugin, source, requires, message):
    with_plugin("broken", source, requires)
    errors = {each["name"]: each["error"] for each in zoo.json("list plugins") if each["error"]}
    assert list(errors) == ["broken"]
    assert message in errors["broken"]
    assert "Could not load broken" in zoo.refusal("train new Taxi-v4")
    assert zoo.json("train policy-iteration FrozenLake-v1 --no-track")["status"] == "finished"


def test_neither_of_two_claims_on_a_name_wins(zoo, with_plugin):
    with_plugin("rival", offering("value-iteration"))
    assert "claimed by rival and zoo-value" in zoo.refusal("train value-iteration Taxi-v4")
    assert "claimed by rival and zoo-value" in zoo("list plugins").out


def test_a_listener_that_raises_is_reported_once_and_the_run_goes_on(zoo, with_plugin):
    with_plugin("clumsy", "@hookimpl\ndef zoo_run_progress(): 1 / 0")
    answer = zoo("train policy-iteration FrozenLake-v1 --no-track")
    assert (answer.status, answer.err.count("ZeroDivisionError")) == (0, 1)


def test_a_heavy_entry_point_fails_the_check(zoo, with_plugin, monkeypatch):
    with_plugin("heavy", "import numpy\n" + offering("weighty"))
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    from zoo_core.testing import CheckFailed, checks_for

    with pytest.raises(CheckFailed, match="Importing heavy loads numpy"):
        checks_for("weighty")[0]()


PLAIN = """
import click

@click.group()
def tools(): pass

@tools.command()
@click.argument("what")
def say(what):
    if what == "fail":
        raise click.ClickException("It failed.")
    if what == "abort":
        raise click.Abort
    if what == "exit":
        click.get_current_context().exit(7)
    print(what)
"""


@pytest.fixture
def with_command(with_plugin, monkeypatch):
    def add(source, target="subcommand:tools"):
        offer = f"Command('tools', {target!r}, 'Small tools')"
        with_plugin("toolbox", f"@hookimpl\ndef zoo_commands(): return [{offer}]")
        Path("site/subcommand.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
        sys.modules.pop("subcommand", None)

    return add


def test_a_plain_click_command_is_a_subcommand_and_loads_only_when_used(zoo, with_command):
    with_command(PLAIN)
    assert "Small tools" in zoo("--help").out
    assert "subcommand" not in sys.modules
    assert astuple(zoo("tools say hello")) == (0, "hello\n", "")
    assert astuple(zoo("tools say fail")) == (1, "", "zoo: It failed.\n")
    assert astuple(zoo("tools say abort")) == (1, "", "zoo: Aborted.\n")
    assert zoo("tools say exit").status == 7
    assert "Usage: zoo tools say" in zoo("tools say -h").out
    assert "See `zoo tools say --help`" in zoo.refusal("tools say")
    assert "\nCommands:\n  say" in zoo.refusal("tools")


def test_what_a_plain_command_writes_to_a_pipe_stays_exact(with_command):
    with_command(PLAIN)
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert command("tools", "say", "léčba", env=windows, encoding="utf-8").stdout == "léčba\n"


def test_a_plain_command_can_take_the_shared_options(zoo, with_command):
    with_command(
        "import click; from zoo_core.cli import column_options, mdp_arg_option\n"
        "@click.command()\n@mdp_arg_option\n@column_options('obs')\n@click.pass_context\n"
        "def tools(ctx, mdp_args, columns): print(ctx.info_name, mdp_args, columns)"
    )
    answer = zoo("tools --mdp-arg a=1 --obs x,y --mdp-arg b=None")
    assert answer.out == "tools {'a': 1, 'b': None} {'obs': 'x,y'}\n"


@pytest.mark.parametrize("target", ["subcommand", "subcommand:configure"])
def test_a_command_written_for_argparse_gets_the_upgrade_step(zoo, with_command, target):
    with_command("def configure(parser): pass", target)
    assert "write a `@click.command()`" in zoo.refusal("tools")


def test_a_missing_family_gets_its_install_command(monkeypatch):
    points = [point for point in metadata.entry_points(group="zoo") if point.name == "core"]
    monkeypatch.setattr(metadata, "entry_points", lambda group: points)
    message = Registry().algorithms.missing("ppo")
    assert f'pip install "zoo-core[conservative] @ {ROOT.as_uri()}"' in message
