"""The commands that run an algorithm or a policy. Each imports its work only when it is called."""

import logging
import textwrap
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

from zoo_core.cli.completion import ALGORITHM, MDP, PATH
from zoo_core.cli.options import (
    column_options,
    config_options,
    mdp_arg_option,
    progress_option,
    run_options,
    wrap_option,
)
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.errors import RunFailed
from zoo_core.runs.summary import counted, evaluation_summary

TRAIN_EXAMPLES = """
zoo train lspi CartPole-v1
zoo train ppo LunarLander-v3 --steps 1000000 --set hidden=128,128 --seed 3
zoo train ppo Acrobot-v1 --stop-at -100 --set learning_rate=cosine:0.002:0.0001
zoo train value-iteration FrozenLake-v1 --mdp-arg map_name=8x8 --gamma 0.9
zoo train ppo my_env.py:make_env --out runs/first
zoo train cql --dataset log.csv --obs age,dose --action treatment --reward outcome
zoo train --config runs/first/config.toml
"""
MDP_HELP = "A name from `zoo list mdps`, a Gymnasium id, path.py:factory or an .npz model"
RESUME_EXAMPLES = """
zoo resume runs/ppo-Hopper-v5-seed0                    finish an interrupted run
zoo resume runs/ppo-Hopper-v5-seed0 --steps 2000000    extend it to this total
zoo resume runs/ppo-Hopper-v5-seed0 --stop-at 3000     go on to a higher goal
"""
EVALUATE_EXAMPLES = """
zoo eval runs/ppo-CartPole-v1-seed0 --episodes 500
zoo eval policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false
zoo eval runs/cql-log-seed0 --dataset next-month.csv
zoo eval rule.py:decide --dataset log.csv --gamma 0.95      your own function
zoo eval rule.py:balance CartPole-v1
"""
POLICY_HELP = "A run folder, a policy file, an MLflow run id, or path.py:function"
TRUST_EXAMPLES = """
zoo trust theirs/runs/first     after reading the code that it names
"""
CHECK_EXAMPLES = """
zoo check my-algorithm
zoo check learner.py:MyLearner
"""


@click.command(cls=Subcommand, examples=TRAIN_EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, required=False, help="See `zoo list`")
@click.argument("mdp", type=MDP, required=False, help=MDP_HELP)
@click.option("--out", type=PATH, metavar="DIR", help="The run's folder; by default under runs/")
@progress_option
@run_options()
def train(algorithm: str | None, mdp: str | None, **options: Any) -> Output:
    """Learn a policy from an MDP or a log."""
    from zoo_core.runs.events import run_hooks

    with ExitStack() as cleanup:
        if options["track"]:  # Before the imports, which a tracker's own can then overlap.
            run_hooks().zoo_tracking_expected(cleanup=cleanup)
        from zoo_core import training

        return summarise(training.train, algorithm, mdp, **options)


@click.command(cls=Subcommand, examples=RESUME_EXAMPLES)
@click.argument("run", type=PATH, help="A run folder or its MLflow run id")
@click.option("--mdp", type=MDP, help="Where the run's MDP is now, if it has moved")
@progress_option
@config_options(
    "steps", "iterations", "stop_at", "save", "dataset", "eval_mdp", "device", "checkpoint_seconds"
)
def resume(run: str, mdp: str | None, progress: bool, config: dict[str, Any]) -> Output:
    """Continue a run, or extend its budget."""
    from zoo_core import training

    return summarise(training.resume, run, mdp=mdp, progress=progress, **config)


@click.command(cls=Subcommand, examples=EVALUATE_EXAMPLES)
@click.argument("run", type=PATH, help=POLICY_HELP)
@click.argument("mdp", type=MDP, required=False, help="By default, the one it learned on")
@click.option("--episodes", type=int, metavar="N", help="By default 100, or fewer if they are long")
@click.option("--dataset", type=PATH, metavar="FILE", help="Evaluate on this log, not in an MDP")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--gamma", type=float, metavar="G", help="The discount; by default, that of the run")
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@mdp_arg_option
@wrap_option
@column_options()
def evaluate(run: str, mdp: str | None, **options: Any) -> Output:
    """Measure a policy, or your own function, in an MDP or on a log."""
    from zoo_core.runs import evaluation

    result = evaluation.evaluate(run, mdp, **options)
    return Output(result, evaluation_summary(result))


@click.command(cls=Subcommand, examples=TRUST_EXAMPLES)
@click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...")
def trust(runs: tuple[str, ...]) -> Output:
    """Allow the code that someone else's run names. RUN may also be a folder of runs."""
    from zoo_core.runs import loading

    names = sorted({name for run in runs for name in loading.trust(run)})
    text = "\n".join(f"Allowed {name}" for name in names) or "No code is named there."
    return Output({"allowed": names}, text)


@click.command(cls=Subcommand, examples=CHECK_EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, help="A registered name, or path.py:Class")
def check(algorithm: str) -> Output:
    """Check that an algorithm keeps the contract of a learner."""
    from tqdm import tqdm

    from zoo_core.testing.checks import checks_for
    from zoo_core.testing.trial import CheckFailed

    said = set[str]()  # Every run of a check would give the same notices.
    for handler in logging.getLogger("zoo").handlers:
        handler.addFilter(lambda record: not (record.msg in said or said.add(record.msg)))  # type: ignore[func-returns-value]
    outcomes, lines, failures = [], [], dict[str, tuple[str, list[str]]]()
    for each in tqdm(checks_for(algorithm), leave=False, disable=None, unit="check"):
        problem = None
        try:
            each()
            lines.append(f"ok      {each.name}")
        except CheckFailed as failure:
            problem = str(failure)
            failures.setdefault(failure.place or problem, (problem, []))[1].append(each.name)
        outcomes.append({"name": each.name, "passed": problem is None, "problem": problem})
    for problem, (first, *others) in failures.values():
        lines.append(f"FAILED  {first}" + f", and {len(others)} more in this way" * bool(others))
        wrapped = (
            textwrap.wrap(text, 92, break_long_words=False, break_on_hyphens=False)
            for text in problem.splitlines()
        )
        lines += [" " * 8 + line for text in wrapped for line in text]
    failed = sum(not outcome["passed"] for outcome in outcomes)
    lines.append(f"{counted(len(outcomes), 'check')}, {failed} failed")
    data = {"algorithm": algorithm, "passed": not failed, "checks": outcomes}
    return Output(data, "\n".join(lines), exit_code=1 if failed else 0)


def summarise(work: Callable[..., Any], *arguments: Any, **options: Any) -> Output:
    """Call `work`, such as `train`, and give the summary, even of a failure."""
    try:
        run = work(*arguments, **options)
    except RunFailed as error:
        if error.run is None:
            raise
        return Output(error.run.result, "", error.exit_code, str(error.run))
    return Output(run.result, str(run))
