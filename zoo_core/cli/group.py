"""The click group: it lists subcommands from the registry, and imports only the one that runs."""

import os
import re

import click

from zoo_core.cli.output import use_utf8_in_pipes
from zoo_core.cli.subcommand import Subcommand, write_examples
from zoo_core.errors import InputError, ZooError, did_you_mean
from zoo_core.registry import load_target, registry

EXAMPLES = """
zoo list                          the installed algorithms
zoo train lspi CartPole-v1        learn, save and measure a policy
zoo train --help                  the options of a command
"""


def load_command(name: str) -> click.Command:
    """Import a subcommand."""
    target = registry().commands.get(name).target
    if ":" in target and isinstance(command := load_target(target), click.Command):
        return command
    raise InputError(
        f"`zoo {name}` points at {target}, which is not a click command. Upgrade its plugin: in "
        "place of `configure(parser)`, write a `@click.command()` and name it as 'module:function'."
    )


class LazyGroup(click.Group):
    """The commands of every installed plugin."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Their names."""
        return [command.name for command in registry().commands.all()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        """The name and summary alone, for help and completion."""
        return click.Command(cmd_name, short_help=registry().commands.get(cmd_name).summary)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str, click.Command | None, list[str]]:
        """The command itself."""
        name, *rest = args
        if ctx.resilient_parsing and name not in registry().commands:
            return name, None, rest
        command = load_command(name)
        if not isinstance(command, Subcommand):  # What it prints may be data.
            use_utf8_in_pipes()
        return name, command, rest

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """End the help with examples."""
        write_examples(formatter, EXAMPLES)


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="zoo-core", message="zoo %(version)s")
@click.pass_context
def zoo(ctx: click.Context) -> None:
    """Reinforcement learning that you can trust."""
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())


def run(words: list[str]) -> int:
    """As `zoo.main`, which would exit 1 on Ctrl-C or a broken pipe, and print usage with errors."""
    if instruction := os.environ.get("_ZOO_COMPLETE"):
        from zoo_core.cli.completion import complete

        return complete(zoo, instruction)
    try:
        with zoo.make_context("zoo", list(words)) as ctx:
            zoo.invoke(ctx)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        raise InputError(_one_line(error, words)) from None
    except click.ClickException as error:
        click.echo(f"zoo: {error.format_message()}", err=True)
        return error.exit_code
    except click.Abort:
        raise ZooError("Aborted.") from None
    return 0


def _one_line(error: click.UsageError, words: list[str]) -> str:
    message = re.sub(r"\s*\n\s*", " ", error.format_message()).removesuffix(".") + "."
    if isinstance(error, click.NoSuchOption):
        message = error.message + did_you_mean(error.option_name, error.possibilities or [])
    path = f"zoo {words[0]}" if words[0] in registry().commands else "zoo"
    return f"{message} See `{error.ctx.command_path if error.ctx else path} --help`."
