import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def tab(zoo, monkeypatch):
    """What bash is offered for the last word of a line. It splits words at = and :."""

    def press(line):
        monkeypatch.setenv("_ZOO_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", f"zoo {line}")
        monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
        answer = zoo()
        assert (answer.status, answer.err) == (0, "")
        return [item.removeprefix("plain,") for item in answer.out.split()]

    return press


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tr", ["train", "trust"]),
        ("train ls", ["lstd", "lspi"]),
        ("train lspi chain", ["chain-walk"]),
        ("train --seed 1 lspi Tax", ["Taxi-v4"]),
        ("train --set a = 1 lspi Tax", ["Taxi-v4"]),
        ("train mine.py : Mine Tax", ["Taxi-v4"]),
        ("train lspi my_e", ["file,my_e"]),
        ("train --config ru", ["file,ru"]),
        ("train --no-t", ["--no-track"]),
        ("compare lspi value-i", ["value-iteration"]),
        ("compare lspi --mdp = Tax", ["Taxi-v4"]),
        ("info Tax", ["Taxi-v4"]),
        ("eval ru", ["file,ru"]),
        ("list m", ["mdps"]),
        ("train nothing --set ", []),
        ("train lspi --set features =", []),
    ],
)
def test_tab_offers(tab, line, offered):
    assert sorted(tab(line)) == sorted(offered)


@pytest.mark.parametrize(
    "line", ["train lspi Taxi-v4 --set ", "tune lspi --set =", "compare lspi,a = 1 --set "]
)
def test_the_keys_of_set_are_those_of_zoo_info(zoo, tab, line):
    names = [each["name"] for each in zoo.json("info lspi")["settings"]]
    assert any("." in name for name in names)
    assert tab(line) == [f"{name}=" for name in names]


def test_a_key_is_never_the_only_match_which_would_get_a_space(tab):
    assert tab("train value-iteration --set tol") == ["tolerance=", "tolerance=VALUE"]


@pytest.mark.parametrize(("shell", "current"), [("zsh", "2"), ("fish", "--mdp=Tax")])
def test_a_shell_that_replaces_the_whole_word_keeps_the_flag(zoo, monkeypatch, shell, current):
    monkeypatch.setenv("_ZOO_COMPLETE", f"{shell}_complete")
    monkeypatch.setenv("COMP_WORDS", "zoo compare --mdp=Tax")
    monkeypatch.setenv("COMP_CWORD", current)
    assert "--mdp=Taxi-v4" in zoo().out


def test_tab_runs_no_file_that_the_line_names(tab):
    Path("mine.py").write_text("open('ran', 'w')")
    assert tab("train mine.py : Mine --set ") == []
    assert not Path("ran").exists()


def test_the_script_for_bash_completes():
    script = """
        eval "$(_ZOO_COMPLETE=bash_source zoo)"
        COMP_WORDS=(zoo train value-i) COMP_CWORD=2
        _zoo_completion zoo; echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offered = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert offered == b"value-iteration\n"
