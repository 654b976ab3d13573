"""The `zoo` command as a process: its signals, streams and exit status."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from zoo_core.errors import Interrupted, ZooError
from zoo_core.runs.signals import Signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and give its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:  # The process is ours, and its imports make many objects that last.
        gc.set_threshold(50_000)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("zoo"), logging.StreamHandler()
    callers_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with Signals().watching():
            # Here, so that Ctrl-C during imports is handled.
            from zoo_core import registry
            from zoo_core.cli.group import run

            registry.freeze_imports = argv is None
            status = run(words)
            print(end="", flush=True)  # A closed pipe must show now, and not at exit.
            return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ZooError, Interrupted, OSError) as error:
        print(f"zoo: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(callers_level)
