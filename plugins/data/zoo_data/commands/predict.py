"""`zoo predict`."""

import io
import logging
import math
from pathlib import Path

import click

from zoo_core import InputError
from zoo_core.cli import (
    PATH,
    Output,
    Subcommand,
    column_options,
    run_argument,
    wants_json,
)
from zoo_core.runs import counted, shown

EXAMPLES = """
zoo predict runs/cql-log-seed0 today.csv
zoo predict runs/cql-log-seed0 today.parquet --out advice.csv
zoo predict runs/ppo-CartPole-v1-seed0 states.csv --obs x,speed,angle,spin
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@run_argument
@click.argument("file", type=PATH, help="A table with the columns that the policy observes")
@click.option("--out", type=PATH, metavar="FILE", help="Write this .csv, .tsv or .parquet file")
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists")
@click.option("--seed", default=0, metavar="N", help="For a policy that samples its actions")
@column_options("obs", "mask", "decimal", "encoding", "sheet")
def main(
    run: str, file: str, out: str | None, overwrite: bool, seed: int, columns: dict[str, str]
) -> Output:
    """Recommend an action for each row of a file. Without --out, print them as CSV."""
    from zoo_data.predicting import predict
    from zoo_data.writing import check_destination, save_table, write_text

    path = Path(out).expanduser() if out else None
    if path is not None:
        check_destination(path, overwrite)
    if seed < 0:
        raise InputError("--seed cannot be negative.")
    advice = predict(run, file, columns, seed)
    count = len(next(iter(advice.values())))
    unfamiliar = int(advice["unfamiliar"].sum()) if "unfamiliar" in advice else None
    if unfamiliar:
        warning = f"Unlike the training data: {unfamiliar:,} of {counted(count, 'row')}."
        logging.getLogger("zoo").warning(f"{warning} See the columns unfamiliar and reason.")
    if path is not None:
        save_table(advice, path)
        result = {"file": str(path), "rows": count, "unfamiliar": unfamiliar}
        return Output(result, f"{shown(path)}: {counted(count, 'row')}")
    if wants_json():
        rows = zip(*(map(_finite, column.tolist()) for column in advice.values()), strict=True)
        return Output([dict(zip(advice, row, strict=True)) for row in rows], "")
    text = io.StringIO()
    write_text(advice, text)
    return Output(None, text.getvalue().removesuffix("\n"), exact=True)


def _finite(cell: object) -> object:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
