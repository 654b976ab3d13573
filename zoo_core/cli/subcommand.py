"""A click command with zoo's conventions: `--json`, a clean standard output, help in sections."""

import contextlib
import itertools
import re
import sys
from collections import defaultdict
from typing import Any

import click

from zoo_core.cli.output import Output


class SectionOption(click.Option):
    """An option that the help lists under the heading `section`."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Subcommand(click.Command):
    """For `@click.command(cls=Subcommand)`, on a function that returns an `Output`.

    It adds `--json`, and sends whatever else is printed to standard error. The help ends with the
    lines of `examples`. `args` and `kwargs` are click's.
    """

    def __init__(self, *args: Any, examples: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self.params.append(click.Option(["--json"], is_flag=True, help="Print the result as JSON"))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read `args` into `ctx`. An option is never a value, and help wins over errors."""
        options = [each for each in self.params if isinstance(each, click.Option)]
        valued = {flag for o in options if not (o.is_flag or o.count) for flag in o.opts}
        for word, following in itertools.pairwise([*args, ""]):
            if word == "--" or ctx.resilient_parsing:
                break
            if word in self.get_help_option_names(ctx):
                return super().parse_args(ctx, [word])
            # click would read `--out --no-track` as a folder of that name.
            if word in valued and re.fullmatch(r"-[^\d.\s]\S*", following):
                ctx.fail(f"Option {word!r} requires an argument.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """Run the function with the values in `ctx`, print its result and exit with its status."""
        ctx.meta["zoo.json"] = ctx.params.pop("json")
        with contextlib.redirect_stdout(sys.stderr):  # An environment may print.
            output: Output = super().invoke(ctx)
        ctx.exit(output.show(wants_json()))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options of `ctx` to `formatter`, by section."""
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Options=[])
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                sections[getattr(each, "section", "Options")].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the epilog of `ctx` to `formatter`, and then the examples."""
        super().format_epilog(ctx, formatter)
        if self.examples:
            write_examples(formatter, self.examples)


def wants_json() -> bool:
    """Whether the running `Subcommand` got `--json`, for a result too large to make twice."""
    return bool(click.get_current_context().meta["zoo.json"])


def write_examples(formatter: click.HelpFormatter, examples: str) -> None:
    """Command lines, which must not be wrapped."""
    with formatter.section("Examples"):
        formatter.write("".join(f"  {line}\n" for line in examples.strip().splitlines()))
