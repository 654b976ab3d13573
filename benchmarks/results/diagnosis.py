"""Faults are planted in runs on the reporting half of the suite, with no presets. The thresholds of
[the diagnosis](diagnosis.md) were fixed before, on the other half and on zoo's own problems. A few
rules, of when to look for a cause, were added after other seeds of these same faults were missed,
so the first row is not wholly held out.

- A *score* is 0 for random play (on Taxi, for never delivering) and 1 for the problem's reference,
  on episodes that the run never saw.
- A fault counts if the run scores at most 70% of what it does without it.
  `benchmarks/results/diagnosis.py` lists them. The right cause *leads* if it is the first finding.
- A run is *healthy* if it has the default settings and scores at least 0.8. The first 40 count.
- A cure *helps* if its printed options raise the score by 0.02 or by a fifth, in the first two runs
  of a kind. On zoo's own problems, the exact value, the return or the value error must improve.

The counts on zoo's own problems may be worse on others. On garnets each seed is another MDP, with
six random features.
"""

import functools
import itertools
from dataclasses import replace
from typing import Any

import zoo_core
import zoo_data
from benchmarks.results import NOT_APPLICABLE, Case, share
from benchmarks.results._faults import Trial
from benchmarks.suite.problems import BY_NAME

TITLE = "Diagnosis"
EFFECT, HEALTHY_SCORE = 0.7, 0.8

SACK = {name: Trial(name, "Knapsack-v3", 30_000) for name in ("ppo", "trpo", "a2c")}
SACK["dqn"] = Trial("dqn", "Knapsack-v3", 15_000)
CARDS = {"ppo": Trial("ppo", "Blackjack-v1", 20_000), "dqn": Trial("dqn", "Blackjack-v1", 10_000)}
POLE = {name: Trial(name, "InvertedDoublePendulum-v5", 30_000) for name in ("ppo", "trpo")}
TAXI = {name: Trial(name, "Taxi-v4", 60_000) for name in ("q-learning", "sarsa")}
STOCK, PUSHER = Trial("ppo", "InvManagement-v0", 30_000), Trial("ppo", "Pusher-v5", 20_000)
LAVA, NOISY = Trial("ppo", "MiniGrid-LavaGapS5-v0", 40_000), "NoisyPositionOnlyCartPoleEasy-v0"
HEALTHY = [*SACK.values(), *CARDS.values(), *TAXI.values()]
ONCE = [LAVA, replace(STOCK, steps=60_000), Trial("policy-iteration", "Taxi-v4")]

RATE, STD, AMNESIA = "--set learning_rate=", "--set initial_std=0.01", "--amnesia"
WIRING, BLINK = "--mdp-arg fault=wiring", "--mdp-arg fault=blink"
LIMIT, POSITIONS = "--mdp-arg fault=late --mdp-arg max_episode_steps=", "--mdp-arg columns=5"
FAULTS: dict[str, list[tuple[Trial, str]]] = {
    "no reward": [
        (SACK["dqn"], f"{LIMIT}1 --steps 5000"),
        (STOCK, f"{LIMIT}5 --steps 12000"),
        (SACK["ppo"], f"{LIMIT}1 --steps 10000"),
        (TAXI["q-learning"], f"{LIMIT}4 --steps 20000"),
        (LAVA, "--mdp-arg max_episode_steps=4 --steps 10000"),
    ],
    "instances differ": [
        *((each, WIRING) for each in (SACK["dqn"], CARDS["dqn"], TAXI["q-learning"])),
        *((each, WIRING) for each in (SACK["ppo"], POLE["ppo"], STOCK)),
    ],
    "updates too large": [
        (SACK["dqn"], f"{RATE}0.1"),
        (CARDS["dqn"], f"{RATE}0.3"),
        (SACK["ppo"], f"{RATE}0.1"),
        (SACK["a2c"], f"{RATE}0.3"),
        (PUSHER, f"{RATE}0.05"),
        (POLE["trpo"], "--set kl_radius=10"),
    ],
    "updates too small": [
        *((each, f"{RATE}1e-7") for each in (SACK["dqn"], TAXI["sarsa"], CARDS["ppo"])),
        *((each, f"{RATE}1e-6") for each in (SACK["a2c"], STOCK)),
        (POLE["trpo"], "--set kl_radius=1e-7"),
    ],
    "memory": [
        (Trial("dqn", NOISY, 15_000), ""),
        (SACK["dqn"], BLINK),
        (POLE["ppo"], POSITIONS),
        (POLE["trpo"], POSITIONS),
        (POLE["ppo"], BLINK),
        (Trial("ppo", NOISY, 40_000), ""),
    ],
    "fall": [
        *((each, AMNESIA) for each in TAXI.values()),
        *((each, AMNESIA) for each in (SACK["a2c"], POLE["trpo"], STOCK)),
    ],
    "entropy collapse": [
        *((each, STD) for each in (*POLE.values(), STOCK)),
    ],
    "still improving": [
        *((each, "--steps 10000") for each in (*POLE.values(), STOCK, SACK["ppo"])),
        *((each, "--steps 10000") for each in TAXI.values()),
        (LAVA, "--steps 13333"),
    ],
    "short horizon": [(each, "--gamma 0") for each in (TAXI["q-learning"], *POLE.values())],
    "no progress": [
        (each, "--set entropy_bonus=10 --save sampling") for each in (SACK["a2c"], CARDS["ppo"])
    ],
}
EVERY_FAULT = [(flag, at) for flag, planted in FAULTS.items() for at in range(len(planted))]


@functools.cache
def outcome(trial: Trial, seed: int, cure: str = "") -> tuple[float, dict[str, str]]:
    """A run's score with no planted time limit, and the cure of each of its findings, in order."""
    problem = BY_NAME[trial.problem]
    if problem.name == "Taxi-v4":  # zoo heeds its masks, and so never does worse than this.
        problem = replace(problem, random=-200)
    unlimited = {"max_episode_steps": 1000} if "max_episode_steps" in trial.words else None
    with trial.run(seed, cure) as run:
        mean = zoo_core.evaluate(run, mdp_args=unlimited, episodes=problem.episodes, seed=99)
        return problem.score(mean["return_mean"]), run.diagnosis["cures"]


def planted(flag: str, at: int, cure: str = "") -> tuple[float, dict[str, str]]:
    """The outcome of a run with a fault."""
    trial, words = FAULTS[flag][at]
    return outcome(replace(trial, words=words), 2, cure)


def leads(flag: str, at: int) -> float:
    """Whether the right cause comes first. A problem that lacks memory itself is held against 1."""
    (trial, words), (score, cures) = FAULTS[flag][at], planted(flag, at)
    if score > EFFECT * (outcome(trial, 0, "")[0] if words else 1):
        return NOT_APPLICABLE
    return next(iter(cures), None) == flag


def helps(flag: str, nth: int) -> float:
    """Whether the cure raises the score of the nth run in which this cause leads."""
    named = (at for at in range(len(FAULTS[flag])) if leads(flag, at) == 1)
    if (at := next(itertools.islice(named, nth, None), None)) is None:
        return NOT_APPLICABLE
    score, cures = planted(flag, at)
    return planted(flag, at, cures[flag])[0] > score + min(0.02, abs(score) / 5)


def false_alarm(nth: int) -> bool:
    """Whether the nth healthy run has a finding."""
    rounds = ((each, seed) for seed in range(10, 30) for each in HEALTHY + ONCE * (seed == 10))
    outcomes = (outcome(each, seed, "") for each, seed in rounds)
    healthy = (cures for score, cures in outcomes if score >= HEALTHY_SCORE)
    return bool(next(itertools.islice(healthy, nth, None)))


@functools.cache
def own(trial: Trial, seed: int, cure: str = "") -> tuple[float, dict[str, str]]:
    """As `outcome`, on one of zoo's own problems, with its presets."""
    options: dict[str, Any] = {"evaluations": 0}
    if trial.problem == "garnet":
        options["mdp_args"] = {"seed": seed}
    if trial.problem == "icu-sepsis":
        log = zoo_data.collect(trial.problem, episodes=2000, policy="clinicians", seed=seed)
        options |= {"dataset": log, "holdout": 0}
    with trial.run(seed, cure, **options) as run:
        if run.status == "failed":
            return -float("inf"), run.diagnosis["cures"]
        exact = run.return_mean if run.value is None else run.value
        return -run.scores.get("value_error", -exact), run.diagnosis["cures"]


def own_helps(trial: Trial, flag: str, seed: int) -> float:
    """Whether the cure of a finding improves a run that has it."""
    score, cures = own(trial, seed, "")
    return own(trial, seed, cures[flag])[0] > score if flag in cures else NOT_APPLICABLE


def own_cases(trial: Trial, conditions: str, *flags: str, seeds: int = 10) -> list[Case]:
    """A known fault with these findings, or else a healthy run."""
    names = trial.algorithm, trial.problem.rpartition(":")[2]
    if not flags:
        counted = Case(*names, conditions, measure="any finding", seeds=seeds, statistic=sum)
        return [replace(counted, function=lambda s: bool(own(trial, s, "")[1]), at_most=1)]
    cases = []
    for flag in flags:
        row = Case(*names, f"{conditions}: {flag}", seeds=seeds, statistic=share)

        def found(seed: int, flag: str = flag) -> bool:
            return flag in own(trial, seed, "")[1]

        cured = functools.partial(own_helps, trial, flag)
        cases.append(replace(row, measure="found", function=found, at_least=0.8))
        cases.append(replace(row, measure="cure helps", function=cured, at_least=0.6))
    return cases


def planted_cases(flag: str) -> list[Case]:
    """The row of one kind of fault."""
    algorithms = "`, `".join(sorted({trial.algorithm for trial, _ in FAULTS[flag]}))
    row = Case(algorithms, "reporting half", flag, statistic=share, seeds=len(FAULTS[flag]))
    cured = functools.partial(helps, flag)
    return [
        replace(row, measure="right cause leads", function=functools.partial(leads, flag)),
        replace(row, measure="cure helps", function=cured, seeds=2, at_least=0.5),
    ]


CORRIDOR = Trial(
    "ppo",
    "benchmarks.results._faults:ShortCorridor",
    10_000,
    "--save mode --mdp-arg max_episode_steps=30",
)
CASES = [
    Case(
        "all",
        "reporting half",
        "every planted fault",
        measure="right cause leads",
        function=lambda at: leads(*EVERY_FAULT[at]),
        seeds=len(EVERY_FAULT),
        statistic=share,
        at_least=0.8,
    ),
    *(case for flag in FAULTS for case in planted_cases(flag)),
    Case(
        "all",
        "reporting half",
        "healthy",
        measure="any finding",
        function=false_alarm,
        seeds=40,
        statistic=sum,
        at_most=2,
    ),
    *own_cases(Trial("api", "garnet"), "poor features", "oscillation"),
    *own_cases(Trial("td", "baird"), "off-policy", "divergence", seeds=5),
    *own_cases(
        Trial("fqi", "icu-sepsis"),
        "2,000 logged episodes",
        "overestimation",
        "poor coverage",
        seeds=5,
    ),
    *own_cases(CORRIDOR, "only the mode is saved", "training gap", seeds=3),
    *own_cases(Trial("cpi", "garnet"), "poor features"),
    *own_cases(Trial("cpi", "FrozenLake-v1", words="--access online"), "from samples", seeds=5),
    *own_cases(Trial("ppo", "CartPole-v1", 50_000), "50k steps", seeds=5),
    *own_cases(Trial("value-iteration", "garnet"), ""),
]
