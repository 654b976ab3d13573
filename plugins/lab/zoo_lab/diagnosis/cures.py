"""What to do about each finding: options to type, which the run's algorithm takes."""

from dataclasses import dataclass
from typing import Any

from zoo_core.plugin import Algorithm
from zoo_core.registry import install_command, registry
from zoo_core.runs import Plan, combine, fitting, offered_access
from zoo_core.schedules import Schedule
from zoo_lab.diagnosis.probes import Recall, seed_argument

STEP_SIZES = ("learning_rate", "kl_radius", "alpha", "clip", "epochs", "updates")
FAR = 10
"""A setting is far from the usual at this factor."""
LONGER = 4
EXPLORATION = ("initial_std", "initial_temperature", "noise", "epsilon", "exploration_share")


@dataclass(frozen=True)
class Cure:
    """Words to add to the command, or an algorithm and its options; and any more to say."""

    options: str = ""
    more: str = ""
    quoted: bool = True
    """False if `more` names the options itself."""

    def __str__(self) -> str:
        return f"Try {f'`{self.options}`' if self.options and self.quoted else ''}{self.more}."


def _number(value: Any) -> float | None:
    if isinstance(value, Schedule):
        return None if value.start is None else max(value.start, value.end)
    return float(value) if type(value) in (int, float) else None


def own_and_usual(plan: Plan, name: str) -> tuple[float, float] | None:
    """A setting that is a number, beside its preset or default."""
    if (field := type(plan.settings).model_fields.get(name)) is None:
        return None
    usual = field.default
    if plan.mdp and plan.config.presets and not plan.split:
        presets = (
            plan.mdp.preset(plan.algorithm.name),
            plan.algorithm.presets.get(plan.mdp.name, {}),
        )
        usual = combine(*presets)["settings"].get(name, usual)
    own, usual = _number(getattr(plan.settings, name)), _number(usual)
    return None if own is None or usual is None else (own, usual)


def far_from_usual(plan: Plan, larger: bool) -> dict[str, tuple[float, float]]:
    """The settings that make updates far larger, or far smaller, than usual."""
    pairs = {name: pair for name in STEP_SIZES if (pair := own_and_usual(plan, name))}
    far = FAR * (1 - 1e-9)
    if larger:
        return {name: (own, usual) for name, (own, usual) in pairs.items() if own >= far * usual}
    pairs.pop("epochs", None)  # One pass is an ordinary choice.
    return {name: (own, usual) for name, (own, usual) in pairs.items() if usual >= far * own}


def _sets(values: dict[str, float]) -> str:
    return " ".join(f"--set {name}={value:.3g}" for name, value in values.items())


def resized_updates(plan: Plan, smaller: bool, factor: float = FAR) -> str:
    """Back to the usual where settings are far from it; else the main one, by a factor."""
    if far := far_from_usual(plan, larger=smaller):
        return " ".join(f"--set {name}={usual:g}" for name, (_, usual) in far.items())
    fields = type(plan.settings).model_fields
    # Where a KL radius alone bounds the policy's step, the learning rate is only the critic's.
    names = ["alpha", "kl_radius"] * ("clip" not in fields) + ["learning_rate"]
    for name in names:
        if pair := own_and_usual(plan, name):
            own = pair[0]
            return _sets({name: own / factor if smaller else max(min(own * factor, 1), own)})
    return ""


def longer(plan: Plan, factor: int = LONGER) -> str:
    """A larger budget, of the kind that limits this run."""
    config = plan.config
    steps = None if config.access in ("model", "dataset") else config.steps
    limits = {"steps": steps, "iterations": config.iterations}
    return " ".join(f"--{name} {factor * limit}" for name, limit in limits.items() if limit)


def for_no_reward(plan: Plan, cut_short: bool) -> Cure:
    """Longer episodes where none ended, and else more of them."""
    check = (
        ". Failing that, check the reward, pay for progress, or start some episodes near the goal"
    )
    if cut_short and plan.mdp and (limit := plan.mdp.max_episode_steps):
        longest = FAR * limit * (1 if limit > 100 else 2)
        more = f" {longer(plan, FAR)}" * (0 < (plan.config.steps or 0) < 100 * longest)
        return Cure(f"--mdp-arg max_episode_steps={longest}{more}", check)
    return Cure(longer(plan, FAR), check)


def usual_exploration(plan: Plan) -> str:
    """The options that bring it back, where the run had far less."""
    pairs = {name: pair for name in EXPLORATION if (pair := own_and_usual(plan, name))}
    return _sets({name: usual for name, (own, usual) in pairs.items() if own < usual / 3})


def more_exploration(plan: Plan) -> Cure:
    """The usual amount where the run had less, and else more than that."""
    pairs = {name: pair for name in EXPLORATION if (pair := own_and_usual(plan, name))}
    if options := usual_exploration(plan):
        return Cure(options)
    if "entropy_bonus" in type(plan.settings).model_fields:
        own = _number(plan.settings.entropy_bonus) or 0  # type: ignore[attr-defined]
        return Cure(_sets({"entropy_bonus": max(5 * own, 0.05)}))
    if "initial_temperature" in pairs or "epsilon" in pairs:
        name = "epsilon" if "epsilon" in pairs else "initial_temperature"
        return Cure(_sets({name: min(max(5 * pairs[name][0], 0.1), max(pairs[name][0], 0.6))}))
    smaller = resized_updates(plan, smaller=True, factor=4)
    return (
        Cure(smaller)
        if smaller
        else Cure(more=f"more exploration (see `zoo info {plan.algorithm.name}`)")
    )


def smaller_bonus(plan: Plan) -> str:
    """The usual entropy coefficient, where the run's was far larger."""
    own, usual = own_and_usual(plan, "entropy_bonus") or (0, 0)
    return _sets({"entropy_bonus": usual}) if own >= max(FAR * usual, 0.1) else ""


def for_instances(plan: Plan) -> Cure:
    """One task for all of them."""
    anew = "draw the task in `reset`, and show it in the observation"
    if name := seed_argument(plan):
        return Cure(f"--mdp-arg {name}=0", f" if there is one task. If there are many, {anew}")
    return Cure(
        more=f"a fixed seed in the constructor if there is one task. If there are many, {anew}"
    )


def for_gap(plan: Plan, can_sample: bool) -> Cure:
    """To act as in training, or else to choose by evaluation."""
    if can_sample and plan.config.save == "mode":
        return Cure("--save better", ", since the mode may loop where drawn actions do not")
    return Cure("--keep-best", ", and check that `reset` clears all that an episode leaves behind")


def for_memory(plan: Plan, recall: Recall) -> Cure:
    """A stack of observations for a short delay, and a recurrent policy for a long one."""
    assert plan.mdp is not None
    recurrent = [each for each in (plan.algorithm, *alternatives(plan)) if each.memory]
    gru = recurrent and f"{recurrent[0].name} " * (not plan.algorithm.memory) + "--set memory=gru"
    stacked = any("FrameStack" in each for each in plan.mdp.wrappers)
    if gru and (stacked or not 0 < recall.lag <= 4):
        return Cure(gru)
    frames = max(recall.lag + 1, 4) if recall.lag else 16
    return Cure(f'--wrap "FrameStackObservation({frames})"', f", or `{gru}`" if gru else "")


def for_no_progress(plan: Plan) -> Cure:
    """The likeliest of the ordinary reasons: a large entropy bonus, or few steps."""
    if plan.split:
        return Cure(
            more="a log with more varied actions, or `zoo advise`, which tries several learners"
        )
    if options := smaller_bonus(plan):
        return Cure(options, ": the bonus outweighs the rewards")
    return Cure(longer(plan, FAR), ", or another algorithm: `zoo compare` ranks several")


def for_shift(plan: Plan, first: str = "") -> Cure:
    """`first`, or else an algorithm that is made for distribution shift."""
    algorithm, others = plan.algorithm, alternatives(plan)
    family = "pessimistic" if plan.split else "conservative"
    if algorithm.goal == "prediction":
        stable = [each.name for each in others if each.name != "td"]
        words = f"another predictor ({', '.join(stable)})" if stable else "another predictor"
        words += ", or on-policy data" * is_off_policy(plan)
        return _either(first, words, stable)
    if algorithm.family == family and algorithm.goal == "control":
        words = "more pessimism" if plan.split else "more cautious updates"
        stronger = _more_pessimism(plan) if plan.split else resized_updates(plan, True, 3)
        return (
            Cure(first or stronger, f" for {words}" * (not first))
            if first or stronger
            else Cure(more=f"{words} (see `zoo info {algorithm.name}`)")
        )
    names = [each.name for each in others if each.family == family]
    installed = any(each.family == family for each in registry().algorithms.all())
    hint = ", ".join(names) if installed else install_command(family)
    return _either(first, f"a {family} algorithm{hint and f' ({hint})'}", names)


def _either(first: str, words: str, algorithms: list[str]) -> Cure:
    return (
        Cure(first, f", or {words}")
        if first
        else Cure("".join(algorithms[:1]), words, quoted=False)
    )


def _more_pessimism(plan: Plan) -> str:
    for name in ("penalty", "conservatism", "min_count"):
        if own := _number(getattr(plan.settings, name, None)):
            return f"--set {name}={3 * own:g}"
    return ""


def is_off_policy(plan: Plan) -> bool:
    """Whether a predictor learns from another policy, and so can diverge at any step size."""
    behaviour = getattr(plan.settings, "behaviour", None)
    return plan.algorithm.goal == "prediction" and bool(plan.split or behaviour)


def alternatives(plan: Plan) -> list[Algorithm]:
    """The other algorithms for the same goal that can learn from the same source."""
    others = fitting(plan.spaces, offered_access(plan.mdp, plan.split is not None))
    return [each for each in others if each.goal == plan.algorithm.goal and each != plan.algorithm]
