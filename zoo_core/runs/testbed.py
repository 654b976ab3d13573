"""Where a run evaluates, and how many steps it may spend there.

Every limit is counted in steps, never in seconds, so that a seed always gives the same result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import gymnasium
import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.envs.deadlines import Deadline
from zoo_core.envs.opening import round_width
from zoo_core.envs.rollouts import (
    ENOUGH_STEPS,
    MOST_EPISODES,
    WAVE,
    WAVE_STEPS,
    Returns,
    Spectator,
    play,
)
from zoo_core.envs.translation import translate
from zoo_core.mdp import MDP, TabularMDP
from zoo_core.policy import Policy
from zoo_core.registry import first_party
from zoo_core.runs.plan import Plan

LEAST_STEPS = 200
"""What any evaluation may spend, however short the run."""
LEAST_CUT = 1000
FINAL_EPISODES = 3
"""The fewest of a final evaluation, unless they would cost three times its allowance."""
SLOW_STOCK = ("gymnasium.envs.box2d.car_racing", "gymnasium.envs.phys2d", "gymnasium.envs.tabular")


def is_quick(mdp: MDP) -> bool:
    """Whether steps are known to cost little: in a model, and in zoo's and Gymnasium's own MDPs."""
    spec = gymnasium.registry.get(mdp.name)
    origin = str(spec and spec.entry_point)
    stock = origin.startswith("gymnasium.envs.") and not origin.startswith(SLOW_STOCK)
    modelled = type(mdp.base if isinstance(mdp, Deadline) else mdp).make_env is TabularMDP.make_env
    return not mdp.wrappers and (stock or modelled or mdp.name in first_party("MDP"))


def lower_bound(samples: Array, confidence: float) -> float:
    """Student's one-sided bound on the mean."""
    from scipy.special import stdtrit

    if (count := len(samples)) < 2:
        return -math.inf
    error = samples.std(ddof=1) / math.sqrt(count)
    return float(samples.mean() - stdtrit(count - 1, confidence) * error)


def joined(first: Returns | None, second: Returns) -> Returns:
    """The episodes of both."""
    if first is None:
        return second
    return replace(
        second,
        returns=np.append(first.returns, second.returns),
        lengths=np.append(first.lengths, second.lengths),
        cut=first.cut + second.cut,
        notes=[*first.notes, *second.notes],
        infos={
            key: [*first.infos.get(key, ()), *second.infos.get(key, ())]
            for key in {**first.infos, **second.infos}
        },
        cost=first.cost + second.cost,
    )


@dataclass(frozen=True)
class Testbed:
    """An MDP to evaluate a run's policies in."""

    mdp: MDP
    discount: float
    quick: bool
    """Whether its steps are known to cost little."""
    cut: int
    """The most steps of an episode."""
    exact: bool
    """Whether a model gives values with no episodes."""

    @classmethod
    def of(cls, mdp: MDP, plan: Plan) -> "Testbed":
        """Where steps may be slow, one episode must not outlast the learning."""
        config, quick = plan.config, is_quick(mdp)
        cut = min(mdp.episode_limit, WAVE_STEPS // WAVE)
        if config.steps and not (quick or config.eval_episodes or config.stop_at is not None):
            longest = config.steps if mdp.max_episode_steps else config.steps // 8
            cut = min(cut, max(longest, LEAST_CUT))
        return cls(
            mdp, plan.discount, quick, cut, isinstance(mdp, TabularMDP) and not plan.has_memory
        )

    @property
    def width(self) -> int:
        """So many episodes cost no more than one."""
        return round_width(self.mdp)

    def fitted(self, policy: Policy) -> Policy:
        """The policy in this MDP's spaces, whose bounds may differ from those it learned in."""
        return translate(policy, self.mdp.spaces)

    def value(self, policy: Policy) -> float:
        """The exact discounted value."""
        assert isinstance(self.mdp, TabularMDP)
        return self.mdp.value(self.fitted(policy), self.discount)

    def expected_return(self, policy: Policy) -> float:
        """The exact mean of what `play` samples: Σ_t d_t · r, up to the step limit."""
        from zoo_core.exact import chain

        assert isinstance(self.mdp, TabularMDP)
        if isinstance(self.mdp, Deadline):
            return self.mdp.value(self.fitted(policy), 1.0)
        moves, rewards = chain(self.mdp.model, self.mdp.table(self.fitted(policy)))
        onward, states = moves.T.tocsr(), self.mdp.model.initial
        total, time, limit = 0.0, 0, self.cut
        mark = (time, total, states)
        while time < limit:
            total, states, time = total + states @ rewards, onward @ states, time + 1
            # A distribution that comes back, or has died out, repeats what it earned since.
            if abs(states - mark[2]).sum() < 1e-12:
                rounds = (limit - time) // (period := time - mark[0])
                total, time = total + rounds * (total - mark[1]), time + rounds * period
            if time > 2 * mark[0]:
                mark = (time, total, states)
        return float(total)

    def play(
        self, policy: Policy, rng: Rng, count: int, spectators: Sequence[Spectator] = ()
    ) -> Returns:
        """So many episodes."""
        steps = self.cut * min(count, WAVE)
        return play(self.fitted(policy), self.mdp, rng, count, spectators, steps)

    def play_within(
        self,
        policy: Policy,
        rng: Rng,
        steps: float,
        counts: tuple[int, int],
        spectators: Sequence[Spectator] = (),
    ) -> Returns:
        """As many episodes as fit in about `steps`, between the least and the most of `counts`."""
        played, (least, most), length = None, counts, float(self.cut)
        done = spent = 0
        while done < most:
            more = int(min((steps - spent) / length, most - done, 9 * done or most))
            if more < 1:
                # A third long episode gives way to one of each baseline.
                if done and (done >= least or spent + (1 if done < 2 else 3) * length > 3 * steps):
                    break
                more = 1
            more = max(more, min(self.width, most - done))
            played = joined(played, self.play(policy, rng, more, spectators))
            done, spent = len(played.returns), played.cost
            length = spent / done
        assert played is not None
        return played

    def play_last(
        self, policy: Policy, rng: Rng, steps: float, spectators: Sequence[Spectator] = ()
    ) -> Returns:
        """The final evaluation: that of `zoo eval` where steps are quick or it fits in `steps`."""
        if self.quick or steps >= max(ENOUGH_STEPS, WAVE * self.cut):
            return play(self.fitted(policy), self.mdp, rng, None, spectators, WAVE * self.cut)
        counts = (FINAL_EPISODES, MOST_EPISODES)
        return self.play_within(policy, rng, max(steps, LEAST_STEPS), counts, spectators)
