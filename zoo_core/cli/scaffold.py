"""`zoo plugin new`."""

import json
import re
import string
from importlib import resources
from pathlib import Path

import click

from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.errors import InputError
from zoo_core.registry import core_version, first_party, registry

EXAMPLES = """
zoo plugin new my-method
zoo plugin new my-network --neural
pip install -e ./my-method && zoo check my-method
"""
FILES = {
    "pyproject.toml": "pyproject.toml.txt",
    "README.md": "README.md.txt",
    "$package/__init__.py": "init.py.txt",
    "$package/learner.py": "learner.py.txt",
    "tests/test_contract.py": "test.py.txt",
}
NEURAL_FILES = {"$package/learner.py": "neural.py.txt"}
LINEAR = {
    "summary": "A linear softmax policy, moved along its gradient",
    "requires": "zoo-core",
    "devices": '("cpu",)',
    "quick": '{"steps": 3_000, "rollout_steps": 200}',
}
NEURAL = {
    "summary": "Q-learning with a network, a replay and a target",
    "requires": "zoo-core zoo-neural",
    "devices": '("cpu", "cuda")',
    "quick": '{"steps": 1_500, "rollout_steps": 50, "learning_rate": 0.01, "tau": 0.1}',
}


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument(
    "action", type=click.Choice(["new"]), metavar="new", expose_value=False, help="The only action"
)
@click.argument("name", help="Of the folder and of its algorithm")
@click.option("--neural", is_flag=True, help="Start from networks in torch, and not from NumPy")
def main(name: str, neural: bool) -> Output:
    """Start a plugin with a working algorithm."""
    folder = Path(name)
    if len(name) > 60 or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(
            f"{name!r} cannot name a plugin. Use up to 60 letters, digits and hyphens, starting "
            "with a letter, as in my-method."
        )
    if name in registry().algorithms or name in first_party("algorithm"):
        raise InputError(f"There is already an algorithm called {name!r}. Choose another name.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another name, or move it.")
    words = re.split("[-_]", name)
    major, minor = map(int, core_version().split(".")[:2])
    # The prefix keeps a name such as `random` or `data` from hiding another package.
    names = {
        "name": name,
        "distribution": "-".join(["zoo", "plugin", *words]).lower(),
        "package": "_".join(["zoo", "plugin", *words]).lower(),
        "Name": "".join(word[0].upper() + word[1:] for word in words),
        "core": f">={major}.{minor},<{major + 1}",
    } | (NEURAL if neural else LINEAR)
    names["requires"] = json.dumps([each + names["core"] for each in names["requires"].split()])
    written = []
    for target, template in (FILES | (NEURAL_FILES if neural else {})).items():
        text = (resources.files("zoo_core.cli") / "template" / template).read_text("utf-8")
        path = folder / string.Template(target).substitute(names)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(string.Template(text).substitute(names), "utf-8")
        written.append(str(path))
    steps = [f"pip install -e ./{name}", f"zoo check {name}", f"zoo train {name} CartPole-v1"]
    text = f"Wrote {folder}. The algorithm is in {written[3]}. Next:\n  " + "\n  ".join(steps)
    return Output({"folder": str(folder.resolve()), "files": written}, text)
