"""The commands of the lab. Each loads numerical libraries only when it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import zoo_lab
from zoo_core import InputError, Range, cli
from zoo_core.cli import ALGORITHM, MDP, PATH, Output, Subcommand
from zoo_core.runs import counted, number, shown


def job_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where jobs run, and all that decides a run but its seed."""
    text = "Run on the workers of this Dask scheduler, such as tcp://host:8786"
    cluster = click.option("--cluster", metavar="ADDRESS", help=text)
    text = "A file or folder that your own code opens, which workers need too; repeatable"
    send = click.option("--send", type=PATH, multiple=True, metavar="PATH", help=text)
    text = "The folder of the runs; by default under runs/"
    out = click.option("--out", type=PATH, metavar="DIR", help=text)
    return cluster(send(out(cli.progress_option(cli.run_options(leave_out=["seed"])(function)))))


ADVISE_EXAMPLES = """
zoo advise --dataset log.csv --out advice
zoo advise --dataset log.csv --obs age,dose --action treatment --reward outcome --ends terminated
zoo advise --dataset log.csv --gamma 0.97 --limit call=10% --limit discount=20%
zoo advise --dataset log.csv --learners fqi-lcb,cql,my.py:Learner
"""
LIMIT_HELP = "The largest share of decisions that may get an action, such as call=10%; repeatable"
LEARNERS_HELP = "The learners to try, or `all`; by default those that suit the log"
NOT_FOR_ADVICE = [
    *("set", "no_preset", "init", "device", "steps", "iterations", "holdout"),
    *("mdp_arg", "wrap", "access", "env_processes", "eval_episodes", "evaluations"),
    *("stop_at", "keep_best", "save", "eval_mdp", "eval_mdp_arg"),
]


@click.command(cls=Subcommand, examples=ADVISE_EXAMPLES)
@click.option("--out", type=PATH, metavar="DIR", help="The run's folder; by default under runs/")
@click.option("--limit", multiple=True, metavar="ACTION=SHARE", help=LIMIT_HELP)
@click.option("--learners", metavar="A,B", help=LEARNERS_HELP)
@click.option("--jobs", type=int, metavar="N", help="Local processes; by default one for each core")
@cli.progress_option
@cli.run_options(leave_out=NOT_FOR_ADVICE)
def advise(learners: str | None, **options: Any) -> Output:
    """From a log to a decision, with a verdict on it."""
    options["learners"] = tuple(filter(None, map(str.strip, (learners or "").split(","))))
    given = {name: value for name, value in options.items() if value not in (None, ())}
    return cli.summarise(zoo_lab.advise, **given)


COMPARE_EXAMPLES = """
zoo compare ppo trpo lspi --mdp CartPole-v1 --seeds 10
zoo compare ppo dqn --mdp CartPole-v1 --mdp Acrobot-v1 --steps 100000
zoo compare ppo ppo,learning_rate=0.003,hidden=32,32 best.toml --mdp my_env.py:make_env
zoo compare fqi-lcb pevi cql iql --dataset log.csv --seeds 1
zoo compare ppo trpo --mdp Hopper-v5 --seeds 20 --cluster tcp://scheduler:8786
"""
ALGO_HELP = "A name, NAME,KEY=VALUE,... for settings of its own, or a TOML file"


@click.command(cls=Subcommand, examples=COMPARE_EXAMPLES)
@click.argument("contestants", type=ALGORITHM, nargs=-1, required=True, help=ALGO_HELP)
@click.option("--mdp", type=MDP, multiple=True, help="A problem to compare on; repeatable")
@click.option("--seeds", default=5, metavar="N", show_default=True, help="Runs of each on each MDP")
@click.option("--jobs", type=int, metavar="N", help="Local processes; by default one for each core")
@job_options
def compare(contestants: tuple[str, ...], mdp: tuple[str, ...], **options: Any) -> Output:
    """Rank algorithms over seeds, at one budget."""
    comparison = zoo_lab.compare(list(contestants), list(mdp) or None, **options)
    error = comparison.error
    return Output(comparison.result, str(comparison), 1 if error else 0, error)


TUNE_EXAMPLES = """
zoo tune ppo Acrobot-v1 --trials 40 --steps 100000
zoo tune ppo my_env.py:make_env --set epochs=10 --search learning_rate=1e-5:1e-2:log
zoo tune fqi-lcb --dataset log.csv --gamma 0.95 --seeds 1
zoo tune dqn CartPole-v1 --search 'hidden=[[64,64],[256,256]]' --cluster tcp://host:8786 --jobs 16
"""
SEEDS_HELP = "Fresh seeds on which the winner is confirmed"
SEARCH_HELP = "LOW:HIGH, LOW:HIGH:log or [A,B,...], beside the algorithm's own ranges; repeatable"
JOBS_HELP = "Trials at a time, on a cluster too; by default this machine's cores"


@click.command(cls=Subcommand, examples=TUNE_EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, required=False, help="See `zoo list`")
@click.argument("mdp", type=MDP, required=False, help="As for `zoo train`")
@click.option("--trials", default=20, metavar="N", show_default=True, help="How many to try")
@click.option("--seeds", default=5, metavar="N", show_default=True, help=SEEDS_HELP)
@click.option("--search", multiple=True, metavar="KEY=RANGE", help=SEARCH_HELP)
@click.option("--no-prune", is_flag=True, help="Run every trial to its end")
@click.option("--jobs", type=int, metavar="N", help=JOBS_HELP)
@job_options
def tune(search: tuple[str, ...], no_prune: bool, **options: Any) -> Output:
    """Search an algorithm's settings, and confirm the best."""
    ranges = {key: _range(key, given) for key, given in cli.parse_pairs(search, "--search")}
    tuning = zoo_lab.tune(search=ranges, prune=not no_prune, **options)
    return Output(tuning.result, str(tuning))


def _range(key: str, given: Any) -> Range | list[Any]:
    if isinstance(given, list):
        return given
    text = str(given)
    if text.startswith("[") and text.endswith("]") and text.count("[") == 1:
        return [cli.parse_value(choice.strip()) for choice in text[1:-1].split(",")]
    try:
        low, high = map(float, text.removesuffix(":log").split(":"))
    except ValueError:
        raise InputError(
            f"--search {key} takes LOW:HIGH, LOW:HIGH:log or [A,B,...], not {text!r}."
        ) from None
    return Range(low, high, log=text.endswith(":log"))


REPORT_EXAMPLES = """
zoo report runs/ppo-CartPole-v1-seed0            writes report.html in the run's folder
zoo report runs/compare-CartPole-v1-1f0c3a9e     a comparison or a tuning
zoo report runs/api-* runs/cpi-* --out garnets.html
"""
RUN_HELP = "A run folder or its MLflow run id, a comparison, a tuning, or a folder of runs"
OUT_HELP = "The page; by default report.html, in the folder if one is given and else here"


@click.command(cls=Subcommand, examples=REPORT_EXAMPLES)
@click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...", help=RUN_HELP)
@click.option("--out", type=PATH, metavar="FILE", help=OUT_HELP)
@click.option("--dataset", type=PATH, metavar="FILE", help="The run's log, if it has moved")
@click.option("--no-track", is_flag=True, help="Do not attach it in MLflow")
def report(runs: tuple[str, ...], out: str | None, dataset: str | None, no_track: bool) -> Output:
    """Write a page: the decision from a log, curves and maps."""
    from zoo_lab.reporting.api import write_report

    page, found = write_report(list(runs), out, not no_track, dataset)
    text = f"Wrote {shown(page)}. Open it in any browser."
    if found and found["tree"] and found["tree"]["policy"]:
        text += f"\nIts rules are a policy too: {shown(Path(found['tree']['policy']))}"
    return Output({"report": str(page), "explanation": found}, text)


PLAY_EXAMPLES = """
zoo play runs/ppo-CartPole-v1-seed0                     in a window, or else as text
zoo play runs/ppo-CartPole-v1-seed0 --out balance.gif
zoo play policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false --text
"""


@click.command(cls=Subcommand, examples=PLAY_EXAMPLES)
@cli.run_argument
@click.argument("mdp", type=MDP, required=False, help="By default, the one it learned on")
@click.option("--out", "--gif", type=PATH, metavar="FILE", help="Write a GIF, and open no window")
@click.option("--text", is_flag=True, help="Print each step, and open no window")
@click.option("--episodes", default=1, metavar="N", show_default=True, help="How many to play")
@click.option("--steps", default=1000, metavar="N", show_default=True, help="At most, per episode")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@cli.mdp_arg_option
@cli.wrap_option
def play(run: str, mdp: str | None, **options: Any) -> Output:
    """Watch a policy, or write a GIF of it."""
    result = zoo_lab.play(run, mdp, **options)
    lines = []
    for episode in result["episodes"]:
        cut = "" if episode["ended"] else ", cut short by --steps"
        steps = counted(episode["steps"], "step")
        lines += [*episode["text"], f"Return {number(episode['return'])} in {steps}{cut}."]
    if result["gif"]:
        lines.append(f"Wrote {shown(Path(result['gif']))}.")
    return Output(result, "\n".join(lines))
