"""Shell completion: the types of parameter that Tab can fill in."""

import contextlib
import re
import sys
from collections.abc import Callable

import click
from click import shell_completion as shells
from click.shell_completion import CompletionItem

from zoo_core.errors import InputError
from zoo_core.registry import load_target, registry


class Name(click.types.StringParamType):
    """A registered name, or else a path."""

    def __init__(self, metavar: str, summaries: Callable[[], dict[str, str]]) -> None:
        self.name, self.summaries = metavar, summaries

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        """What the help calls it."""
        return self.name

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        """The names that begin so, or files if none does."""
        found = [each for each in self.summaries().items() if each[0].startswith(incomplete)]
        names = [CompletionItem(name, help=summary) for name, summary in found]
        return names or PATH.shell_complete(ctx, param, incomplete)


def algorithms() -> dict[str, str]:
    """The summary of each algorithm."""
    return {each.name: each.summary for each in registry().algorithms.all()}


def mdps() -> dict[str, str]:
    """The summary of each registered MDP, and Gymnasium's ids."""
    import gymnasium

    named = {each.name: each.summary for each in registry().mdps.all()}
    return named | dict.fromkeys(gymnasium.registry, "Gymnasium")


ALGORITHM = Name("ALGO", algorithms)
"""The click type of an algorithm: text, which Tab completes."""
MDP = Name("MDP", mdps)
"""The click type of an MDP: text, which Tab completes."""
PATH = click.Path(readable=False)
"""The click type of a path that the command checks itself: text, which Tab completes."""


def setting_keys(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """`KEY=` for the registered algorithms on the line. Tab never runs a user's own file."""
    from zoo_core.cli.values import settings_of

    words = list(ctx.args)  # Where click leaves the arguments while an option lacks its value.
    for each in ctx.command.params:
        if each.type is ALGORITHM and (given := ctx.params.get(each.name)):
            words += given if isinstance(given, tuple) else [given]
    found: dict[str, str] = {}
    for word in words:
        with contextlib.suppress(InputError), contextlib.redirect_stdout(sys.stderr):
            learner = load_target(registry().algorithms.get(word.partition(",")[0]).target)
            settings = settings_of(learner.settings_class())
            found |= {f"{each['name']}=": each["description"] for each in settings}
    keys = [key for key in found if key.startswith(incomplete) and key != incomplete]
    items = [CompletionItem(key, help=found[key]) for key in keys]
    # A shell would put a space after an only match.
    return [*items, CompletionItem(f"{keys[0]}VALUE", help="A value")] if len(keys) == 1 else items


class Bash(shells.BashComplete):
    """Bash splits `a=1` and `env.py:make` into three words, which would count as arguments."""

    def get_completion_args(self) -> tuple[list[str], str]:
        """The words as the command would get them."""
        args, incomplete = super().get_completion_args()
        line = re.sub(r"\0([=:]+)(\0(?!-)|$)", r"\1", "\0".join([*args, incomplete]))
        *args, incomplete = line.split("\0")
        return args, incomplete


class WholeWord(shells.ShellComplete):
    """Zsh and fish replace all of `--mdp=Tax`, where click offers only the value."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        """The completions, with the flag kept."""
        items = super().get_completions(args, incomplete)
        if flag := re.match(r"--[^=]+=", incomplete):
            for item in items:
                item.value = flag[0] + item.value
        return items


def complete(group: click.Group, instruction: str) -> int:
    """Print a shell's script or its completions, and give the exit status."""
    shells.add_completion_class(Bash)
    for shell in (shells.ZshComplete, shells.FishComplete):
        shells.add_completion_class(type(shell.__name__, (WholeWord, shell), {}))
    return shells.shell_complete(group, {}, "zoo", "_ZOO_COMPLETE", instruction)
