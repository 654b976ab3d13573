"""The manual's code runs, its links lead somewhere, and what comes from the code is current."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from zoo_core.cli.group import load_command
from zoo_core.registry import registry

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BRIEFLY = ["--iterations", "3", "--eval-episodes", "1", "--no-track"]
FENCE = re.compile(r"(?:^<!-- ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```", re.S | re.M)


def blocks(page):
    """The note, language and text of each block."""
    return FENCE.findall(page.read_text("utf-8"))


def runnable(page):
    return [
        (note, language, text)
        for note, language, text in blocks(page)
        if note.startswith("file: ") or (language in ("sh", "python") and note != "not run")
    ]


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=name)
def test_the_code_of_a_page_runs(page, zoo, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.syspath_prepend(Path.cwd())
    variables = {"__name__": "__main__"}
    for note, language, text in runnable(page):
        if note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(text)
        elif language == "python":
            exec(text, variables)
        else:
            for line in filter(None, text.replace("\\\n", " ").splitlines()):
                if line.startswith("zoo ") and not re.search(r"[|>$*&;]", line):
                    words = shlex.split(line, comments=True)[1:]
                    if page.parent.name == "algorithms" and words[0] == "train":
                        words += BRIEFLY
                    assert zoo(words).status == 0, line
                else:
                    subprocess.run(["bash", "-ec", line], check=True)


def test_commands_that_are_only_shown_still_parse():
    shown = [text for page in PAGES for note, _, text in blocks(page) if note == "not run"]
    shown += [load_command(command.name).examples for command in registry().commands.all()]
    lines = re.findall(
        r"(?:^|&& )(?:\S*/)?zoo (\w.*?)(?:  .*| [&|>].*)?$",
        "\n".join(shown).replace("\\\n", ""),
        re.M,
    )
    assert len(lines) > 30
    for first, *rest in map(shlex.split, lines):
        load_command(first).make_context(first, rest)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_page_is_current_and_its_links_hold(page):
    text = page.read_text("utf-8")
    assert runpy.run_path(ROOT / "docs/generate.py")["generated"](page) == text, "run `nox -s docs`"
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_every_algorithm_has_a_page_and_the_readme_lists_every_guide():
    pages = {page.stem for page in (ROOT / "docs/algorithms").glob("*.md")}
    assert pages == {each.name for each in registry().algorithms.all()}
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in (ROOT / "docs").glob("*.md") if name(page) not in readme] == []


def test_ci_runs_the_test_command_of_the_readme():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text(
        "utf-8"
    )


def test_the_results_page_shows_the_stored_numbers():
    from benchmarks.results.__main__ import PAGE, page

    assert PAGE.read_text() == page()
