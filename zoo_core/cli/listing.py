"""`zoo list`. It reads only light descriptions, unless `--for` needs an MDP built."""

import dataclasses
import logging

import click

from zoo_core.cli.completion import MDP
from zoo_core.cli.output import Output, table
from zoo_core.cli.subcommand import Subcommand
from zoo_core.errors import InputError
from zoo_core.plugin import Algorithm
from zoo_core.registry import install_command, registry

EXAMPLES = """
zoo list
zoo list --for Pendulum-v1      the algorithms that can learn there
zoo list mdps
zoo list plugins                with any that failed to load
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("what", type=click.Choice(["algorithms", "mdps", "plugins"]), default="algorithms")
@click.option("--for", "mdp", type=MDP, help="Only the algorithms that fit this MDP")
def main(what: str, mdp: str | None) -> Output:
    """List the installed algorithms, MDPs or plugins."""
    if mdp and what != "algorithms":
        raise InputError("--for chooses among algorithms.")
    if what == "plugins":
        return _plugins()
    broken = [f"Could not load {p.distribution}: {p.error}" for p in registry().plugins if p.error]
    for message in broken + registry().conflicts():
        logging.getLogger("zoo").warning(message)
    return _mdps() if what == "mdps" else _algorithms(mdp)


def describe(algorithm: Algorithm) -> dict[str, object]:
    """An algorithm's declarations as JSON."""
    names = ("name", "family", "summary", "goal", "observations", "actions", "devices")
    return {name: getattr(algorithm, name) for name in names} | {"access": list(algorithm.access)}


def _algorithms(name: str | None) -> Output:
    found = registry().algorithms.all()
    if not found:
        return Output([], f"No algorithm is installed. Try: {install_command('all')}")
    if name is not None:
        from zoo_core.envs.loading import load_mdp
        from zoo_core.runs.matching import fitting, offered_access

        mdp = load_mdp(name)
        found = fitting(mdp.spaces, offered_access(mdp))
    found.sort(key=lambda each: each.family)
    rows = [(each.name, each.family, ", ".join(each.access), each.summary) for each in found]
    text = table([("ALGORITHM", "FAMILY", "LEARNS FROM", ""), *rows])
    return Output([describe(each) for each in found], text)


def _mdps() -> Output:
    found = [{"name": each.name, "summary": each.summary} for each in registry().mdps.all()]
    rows = table([("MDP", ""), *(tuple(each.values()) for each in found)]) + "\n\n" if found else ""
    others = "Any Gymnasium id, path.py:factory or .npz model is an MDP too."
    return Output(found, rows + others)


def _plugins() -> Output:
    plugins = registry().plugins
    rows = [(p.name, p.distribution, p.version, p.error or "ok") for p in plugins]
    text = table([("PLUGIN", "DISTRIBUTION", "VERSION", "STATUS"), *rows])
    data = [dataclasses.asdict(p) | {"conflicts": registry().conflicts(p)} for p in plugins]
    return Output(data, "\n".join([text, *registry().conflicts()]))
