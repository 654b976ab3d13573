"""Runs every estimator, and decides which of them, if any, deserves trust."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from zoo_approx import importance_ratios
from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.envs import translate
from zoo_lab.offpolicy import weighting
from zoo_lab.offpolicy.appraisal import Appraisal
from zoo_lab.offpolicy.bootstrap import Bootstrap, Estimate
from zoo_lab.offpolicy.cells import MOST_COLUMNS, Design, Layout
from zoo_lab.offpolicy.fitted_q import FittedQ
from zoo_lab.offpolicy.log import Choices, Log, States, log_likelihoods
from zoo_lab.offpolicy.weighting import Weights

MOST_STEPS, MOST_NUMBERS = 1_000_000, 2_500_000
MIN_EPISODES = 20
MIN_EFFECTIVE = 30
MOST_UNSUPPORTED = 0.05
MOST_UNTRIED = 0.01
MOST_UNEXPLAINED = 0.05
MOST_AUTOCORRELATION = 0.1


@dataclass(frozen=True)
class ModelEstimate:
    """What fitted Q evaluation makes of a policy."""

    estimate: Estimate
    designs: list[Design]
    """Those that were stable, the most accurate first."""
    unsupported: float
    """The discounted probability that the policy leaves what the log shows."""
    spread: float
    """From the worst outcome that the log knows to the best."""
    caveat: str | None
    """Why the model alone cannot carry a verdict."""


def appraise(policy: Policy, dataset: Dataset, discount: float, rng: Rng) -> Appraisal:
    """Estimate a policy's value from episodes that it did not learn on.

    Generators with equal seeds resample the same episodes, so that estimates can be paired.
    """
    if dataset.n_episodes < 2:
        raise InputError(
            "An interval needs at least two episodes that the policy did not learn on."
        )
    available, dataset = dataset.n_episodes, _affordable(dataset, rng)
    bootstrap, log = Bootstrap(dataset.n_episodes, rng), Log(dataset, discount)
    with threadpool_limits(1, "blas"):
        if policy.spaces != dataset.spaces:  # Or else the log was read for this policy.
            policy = translate(policy, dataset.spaces, dataset.notes)
        return _appraise(policy, log, bootstrap, rng, available)


def _affordable(dataset: Dataset, rng: Rng) -> Dataset:
    """A random share of a log so large that the rest would add seconds and little else."""
    encoder = dataset.spaces.observations
    columns = 1 if encoder.n_states else 1 + min(encoder.size, MOST_COLUMNS)
    share = min(MOST_STEPS, MOST_NUMBERS / columns) / len(dataset)
    wanted = max(share * dataset.n_episodes, 10 * MIN_EPISODES)
    if wanted >= dataset.n_episodes:
        return dataset
    return dataset.select(rng.permutation(dataset.n_episodes) < wanted)


def _appraise(
    policy: Policy, log: Log, bootstrap: Bootstrap, rng: Rng, available: int
) -> Appraisal:
    states = States.of(log)
    choices = Choices.of(policy, states, rng)
    layout = Layout(log, states, choices, rng)
    model = _model(log, states, layout, bootstrap, with_actions=True)
    estimators, caveats = {"fqe": model.estimate}, {"fqe": model.caveat}
    ratios = source = size = None
    if log.scattered:
        behaviour = _model(log, states, layout, bootstrap, with_actions=False)
        logged, caveats["fqe"] = behaviour.estimate, model.caveat or behaviour.caveat
        caveats["dr"] = "single transitions give no importance weights"
    else:
        logged = weighting.weighted_mean(Weights.of(log, np.ones(len(log.steps))), bootstrap)
        log_target = log_likelihoods(policy, log, states, choices)
        ratios, source, caveats["dr"] = _ratios(log_target, log, layout, rng)
    if ratios is not None:
        weights = Weights.of(log, ratios)
        size, missing = weights.effective_size(), _missing(weights, model.unsupported)
        tries = (weighting.doubly_robust(weights, states, d, bootstrap) for d in model.designs)
        found = {
            "wpdis": weighting.weighted_mean(weights, bootstrap),
            "dr": next(filter(None, tries)),
        }
        for name, estimate in found.items():
            estimators[name] = replace(estimate, size=size, bias_bound=missing * model.spread)
        caveats["dr"] = caveats["dr"] or _weights_caveat(size, missing)
    if fatal := _log_caveat(log, layout):
        caveats = dict.fromkeys(caveats, fatal)
    return Appraisal(
        estimators=estimators,
        caveats=caveats | {"wpdis": caveats["dr"]},
        logged=logged,
        effective_size=size,
        propensities=source,
        unsupported=model.unsupported,
        episodes=log.dataset.n_episodes,
        available=available,
        discount=log.discount,
        horizon=log.horizon,
        limited=log.limited,
        scattered=log.scattered,
    )


def _model(
    log: Log, states: States, layout: Layout, bootstrap: Bootstrap, with_actions: bool
) -> ModelEstimate:
    """A table where that is exact. Otherwise two unlike models, whose gap bounds the bias."""
    everything = np.ones(len(log.steps), bool)
    constant = FittedQ(log, states, layout.design(False, with_actions), everything)
    shares, unsupported = constant.influences()
    outcomes = [log.dataset.returns(log.discount), constant.now.ravel(), constant.final]
    spread = float(np.ptp(np.concatenate(outcomes)))
    estimate, designs, caveat = bootstrap.mean(shares), [constant.design], None
    best, gap = constant, 0.0
    if not layout.exact:
        linear = FittedQ(log, states, layout.design(True, with_actions), everything)
        if linear.stable:
            best, designs = linear, [linear.design, constant.design]
            finer = bootstrap.mean(linear.influences()[0])
            estimate, gap = finer, abs(finer.value - estimate.value)
        else:
            caveat = "the fitted values diverge"
    if unsupported > MOST_UNSUPPORTED:
        share = _percent(unsupported)
        caveat = f"with a probability of {share} the policy does what was hardly tried"
    elif with_actions and layout.action_points is not None and not log.steps.terminated.all():
        caveat = "a model of real actions drifts too far over several steps"
    elif layout.projected or constant.design.unexplained > MOST_UNEXPLAINED:
        caveat = "the log is too thin for a fine model of these columns"
    elif _autocorrelated(log, best):
        caveat = caveat or "the model's errors persist from step to step, so it misses something"
    estimate = replace(estimate, bias_bound=gap + unsupported * spread)
    return ModelEstimate(estimate, designs, unsupported, spread, caveat)


def _autocorrelated(log: Log, model: FittedQ) -> bool:
    """Whether one residual foretells the next. It cannot, if the model's state is all there is."""
    residuals = model.residuals(0) * (model.design.taken[:, [0]].toarray()[:, 0] == 0)
    linked = np.flatnonzero(log.times > 0)
    products = residuals[linked] * residuals[linked - 1]
    if len(linked) < 2 or residuals.std() <= 1e-6 * abs(model.final).max():
        return False
    surely = abs(products.mean()) - 2 * products.std() / np.sqrt(len(linked))
    return bool(surely > MOST_AUTOCORRELATION * np.mean(residuals**2))


def _ratios(
    log_target: Array | None, log: Log, layout: Layout, rng: Rng
) -> tuple[Array | None, str | None, str | None]:
    """π / μ, where μ came from, and why it is missing or unreliable."""
    if log_target is None:
        return None, None, "a fixed real action never equals a logged one, so there are no weights"
    if log.steps.propensities is not None:
        return importance_ratios(log_target, np.log(log.steps.propensities)), "logged", None
    if log.dataset.spaces.actions.continuous:
        return None, None, "the log has no densities of its real actions, so there are no weights"
    wide = layout.projected and log.dataset.spaces.observations.width > MOST_COLUMNS
    caveat = f"propensities cannot be estimated well from over {MOST_COLUMNS} columns"
    estimated = weighting.estimated_propensities(log, layout, rng)
    return importance_ratios(log_target, np.log(estimated)), "estimated", caveat if wide else None


def _missing(weights: Weights, unsupported: float) -> float:
    """The model's count of what the log lacks, kept within what the weights allow."""
    lost, error = weights.shortfall()
    return float(np.clip(unsupported, abs(lost) - 2 * error, abs(lost) + 2 * error).clip(0, 1))


def _log_caveat(log: Log, layout: Layout) -> str | None:
    """What no estimator can make up for."""
    if layout.untried > MOST_UNTRIED:
        return f"{_percent(layout.untried)} of its actions were never taken in these episodes"
    if (count := log.dataset.n_episodes) < MIN_EPISODES:
        return f"{count} episodes are too few to evaluate on, and {MIN_EPISODES} are needed"
    return None


def _weights_caveat(size: float, missing: float) -> str | None:
    if size < MIN_EFFECTIVE:
        return f"the importance weights collapse, to an effective sample size of {size:.0f}"
    if missing > MOST_UNSUPPORTED:
        return f"the importance weights fail to account for {_percent(missing)} of the policy"
    return None


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
