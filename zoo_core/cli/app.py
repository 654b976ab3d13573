"""The `zoo` command: finds a subcommand in the registry, runs it and prints its answer."""

import argparse
import contextlib
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from zoo_core.errors import InputError, Interrupted, ZooError, did_you_mean
from zoo_core.runs.signals import Signals

EXAMPLES = """\
zoo list                          the installed algorithms
zoo train lspi CartPole-v1        learn, save and measure a policy
zoo train --help                  the options of a command"""


class Parser(argparse.ArgumentParser):
    """Says what is wrong in one line, in place of the whole usage."""

    def error(self, message: str) -> NoReturn:
        """Raise it as any other input error."""
        hint = ""
        if message.startswith("unrecognized arguments: -"):
            hint = did_you_mean(message.split()[2].partition("=")[0], self._option_string_actions)
        raise InputError(f"{message[0].upper()}{message[1:]}.{hint} See `{self.prog} --help`.")


def command_parser(name: str) -> Parser:
    """The parser of one subcommand."""
    from zoo_core.registry import load_target, registry

    command = registry().commands.get(name)
    module = load_target(command.target)
    parser = _parser(f"zoo {name}", f"{command.summary}.", module.EXAMPLES)
    module.configure(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:  # The process is ours, and its imports make many objects that last.
        gc.set_threshold(20_000)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("zoo"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with Signals().watching():
            return _dispatch(words)
    except (ZooError, Interrupted) as error:
        print(f"zoo: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"zoo: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)


def _dispatch(words: list[str]) -> int:
    from zoo_core.registry import core_version, registry

    if not words or words[0].startswith("-"):
        commands = "\n".join(f"  {c.name:9}{c.summary}" for c in registry().commands.all())
        about = f"Reinforcement learning that you can trust.\n\ncommands:\n{commands}"
        parser = _parser("zoo", about, EXAMPLES)
        parser.usage = "zoo COMMAND [options]"
        parser.add_argument("--version", action="version", version=f"zoo {core_version()}")
        parser.parse_args(words)
        parser.print_help()
        return 0
    arguments = command_parser(words[0]).parse_intermixed_args(words[1:])
    # Whatever an environment prints must not get into the result.
    with contextlib.redirect_stdout(sys.stderr):
        output = arguments.main(arguments)
    status: int = output.show(arguments.json)
    return status


def _parser(name: str, description: str, examples: str) -> Parser:
    return Parser(
        name,
        description=description,
        epilog="examples:\n" + "\n".join(f"  {line}" for line in examples.strip().splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
