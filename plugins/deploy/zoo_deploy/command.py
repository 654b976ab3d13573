"""`zoo export`."""

import argparse
import json
import shlex

from zoo_core.cli import Output, options, table

EXAMPLES = """
zoo export runs/ppo-CartPole-v1-seed0 --format onnx --out policy.onnx
zoo export runs/cql-log-seed0 --format mlflow --out model
"""
MOST_LISTED = 30


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    text = "onnx: one file for any ONNX runtime; mlflow: a folder to register and serve"
    parser.add_argument("--format", required=True, choices=("onnx", "mlflow"), help=text)
    parser.add_argument("--out", required=True, metavar="PATH", help="it must not exist yet")
    text = "your own code that a policy file needs, such as features=mine.py:phi; repeatable"
    parser.add_argument("--code", action="append", default=[], metavar="ROLE=NAME", help=text)


def main(arguments: argparse.Namespace) -> Output:
    """Export, and say how to call the result."""
    from zoo_deploy.exporting import export

    code = {role: str(name) for role, name in options.parse_pairs(arguments.code, "--code")}
    result = export(arguments.run, arguments.format, arguments.out, **code)
    rows = [
        (side[:-1], port["name"], port["type"], str(["n", *port["shape"]]).replace("'", ""))
        for side in ("inputs", "outputs")
        for port in result[side]
    ]
    lines = [f"Wrote {arguments.out}", table(rows, "  ")]
    for port in (*result["inputs"], *result["outputs"]):
        if 0 < len(port.get("actions", ())) <= MOST_LISTED:
            order = ", ".join(map(str, port["actions"]))
            lines.append(f"The entries of {port['name']} are for the actions {order}.")
    if arguments.format == "mlflow":
        request = json.dumps(result["request"], ensure_ascii=False)
        lines.append(
            f"Serve it: mlflow models serve -m {shlex.quote(arguments.out)} --env-manager local"
        )
        lines += [f"A request: {request}"] if len(request) < 1000 else []
    return Output(result, "\n".join(lines))
