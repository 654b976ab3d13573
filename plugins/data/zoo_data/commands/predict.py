"""`zoo predict`."""

import argparse
import io
import logging
import math
from pathlib import Path

from zoo_core import InputError
from zoo_core.cli import Output, options
from zoo_core.columns import Columns
from zoo_core.runs import counted, shown

EXAMPLES = """
zoo predict runs/cql-log-seed0 today.csv
zoo predict runs/cql-log-seed0 today.parquet --out advice.csv
zoo predict runs/ppo-CartPole-v1-seed0 states.csv --obs x,speed,angle,spin
"""
FLAGS = {"obs": "A,B", "mask": "A,B", "decimal": "MARK", "encoding": "NAME", "sheet": "NAME"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=options.RUN_HELP)
    add("file", metavar="FILE", help="a table with the columns that the policy observes")
    add("--out", metavar="FILE", help="a .csv, .tsv or .parquet file (default: print CSV)")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--seed", type=int, default=0, metavar="N", help="for a policy that draws its actions")
    for name, metavar in FLAGS.items():
        text = str(Columns.model_fields[name].description)
        text = text[0].lower() + text[1:]
        add(f"--{name}", dest=f"column_{name}", metavar=metavar, help=text)


def main(arguments: argparse.Namespace) -> Output:
    """Predict, and print or write the table."""
    from zoo_data.predicting import predict
    from zoo_data.writing import check_destination, save_table, write_text

    path = Path(arguments.out).expanduser() if arguments.out else None
    if path is not None:
        check_destination(path, arguments.overwrite)
    if arguments.seed < 0:
        raise InputError("--seed cannot be negative.")
    roles = options.column_options(arguments)
    columns = predict(arguments.run, arguments.file, roles, arguments.seed)
    count = len(next(iter(columns.values())))
    unfamiliar = int(columns["unfamiliar"].sum()) if "unfamiliar" in columns else None
    if unfamiliar:
        warning = f"Unlike the training data: {unfamiliar:,} of {counted(count, 'row')}."
        logging.getLogger("zoo").warning(f"{warning} See the columns unfamiliar and reason.")
    if path is not None:
        save_table(columns, path)
        result = {"file": str(path), "rows": count, "unfamiliar": unfamiliar}
        return Output(result, f"{shown(path)}: {counted(count, 'row')}")
    if arguments.json:
        rows = zip(*(map(_finite, column.tolist()) for column in columns.values()), strict=True)
        return Output([dict(zip(columns, row, strict=True)) for row in rows], "")
    text = io.StringIO()
    write_text(columns, text)
    return Output(None, text.getvalue().removesuffix("\n"))


def _finite(cell: object) -> object:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
