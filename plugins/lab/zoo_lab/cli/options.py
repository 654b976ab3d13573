"""The options that `zoo compare` and `zoo tune` share."""

from collections.abc import Callable
from typing import Any

import click

from zoo_core.cli import PATH, run_options


def job_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where jobs run, and all that decides a run but its seed."""
    text = "Run on the workers of this Dask scheduler, such as tcp://host:8786"
    cluster = click.option("--cluster", metavar="ADDRESS", help=text)
    text = "A file or folder that your own code opens, which workers need too; repeatable"
    send = click.option("--send", type=PATH, multiple=True, metavar="PATH", help=text)
    text = "The folder of the runs; by default under runs/"
    out = click.option("--out", type=PATH, metavar="DIR", help=text)
    return cluster(send(out(run_options(leave_out=["seed"])(function))))
