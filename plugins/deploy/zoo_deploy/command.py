"""`zoo export`."""

import json
import shlex
from typing import Literal

import click

from zoo_core.cli import (
    PATH,
    Output,
    Subcommand,
    parse_pairs,
    run_argument,
    table,
)

EXAMPLES = """
zoo export runs/ppo-CartPole-v1-seed0 --format onnx --out policy.onnx
zoo export runs/cql-log-seed0 --format mlflow --out model
"""
FORMAT_HELP = "onnx: one file for any ONNX runtime; mlflow: a folder to register and serve"
CODE_HELP = "Your own code that a policy file needs, such as features=mine.py:phi; repeatable"
MOST_LISTED = 30


@click.command(cls=Subcommand, examples=EXAMPLES)
@run_argument
@click.option("--format", type=click.Choice(["onnx", "mlflow"]), required=True, help=FORMAT_HELP)
@click.option("--out", type=PATH, required=True, help="It must not exist yet")
@click.option("--code", multiple=True, metavar="ROLE=NAME", help=CODE_HELP)
def main(run: str, format: Literal["onnx", "mlflow"], out: str, code: tuple[str, ...]) -> Output:
    """Write a policy as an ONNX or MLflow model."""
    from zoo_deploy.exporting import export

    names = {role: str(name) for role, name in parse_pairs(code, "--code")}
    result = export(run, format, out, **names)
    rows = [
        (side[:-1], port["name"], port["type"], str(["n", *port["shape"]]).replace("'", ""))
        for side in ("inputs", "outputs")
        for port in result[side]
    ]
    lines = [f"Wrote {out}", table(rows, "  ")]
    for port in (*result["inputs"], *result["outputs"]):
        if 0 < len(port.get("actions", ())) <= MOST_LISTED:
            order = ", ".join(map(str, port["actions"]))
            lines.append(f"The entries of {port['name']} are for the actions {order}.")
    if wrappers := result.get("wrap"):
        lines.append(f"It holds no wrapper. Put around the environment: {', then '.join(wrappers)}")
    if format == "mlflow":
        request = json.dumps(result["request"], ensure_ascii=False)
        lines.append(f"Serve it: mlflow models serve -m {shlex.quote(out)} --env-manager local")
        lines += [f"A request: {request}"] if len(request) < 1000 else []
    return Output(result, "\n".join(lines), exact=format == "mlflow")
