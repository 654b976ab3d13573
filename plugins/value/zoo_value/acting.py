"""The compiled loop of q-learning, sarsa and gq: choose ε-greedily, and update after every step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from zoo_approx import compilable
from zoo_core.arrays import Array
from zoo_value.grids import Grids, cells
from zoo_value.traces import Step, Trace, Vector, dot, squared_norm, true_online_update

REWARD, DISCOUNT, DECAY, FOLLOWS, GUIDED, OVER = range(6)
"""In `Senses.news`: the step that led here, whether there was one, a guide's action or -1, and
whether the rollout is over."""
NORM, OLD_VALUE, DRAWN = range(3)
"""In `Learning.numbers`: the largest φ·φ, the last w·φ', and how many uniforms were used."""


class Learning(NamedTuple):
    """An `Estimate`, as compiled code takes it."""

    weights: Array
    secondary: Array
    trace: Trace
    curvature: Array
    rates: tuple[float, float]
    numbers: Array


class Senses(NamedTuple):
    """The present state. The learner writes it in place before it asks for each action."""

    row: Array
    allowed: Array
    news: Array
    grids: Grids
    options: Vector
    """The features with each action, unless the `grids` give them."""


class Choice(NamedTuple):
    """An action, and the features of the state with it and with a greedy action."""

    action: int
    taken: Vector
    greedy: Vector
    is_greedy: bool


Rule: TypeAlias = Callable[[Learning, Step, Choice], None]


@compilable
def off_policy(step: Step, following: Choice) -> Step:
    """The step of the greedy policy: its action comes next, and any other cuts the trace."""
    if following.is_greedy:
        return step
    return Step(step.here, following.greedy, step.reward, step.discount, 0.0, 1.0)


@compilable
def learn_true_online(learning: Learning, step: Step) -> None:
    """One update of true online TD(λ), with α divided by the largest φ·φ."""
    numbers = learning.numbers
    rate, old_value = learning.rates[0] / (numbers[NORM] or 1.0), numbers[OLD_VALUE]
    numbers[OLD_VALUE] = true_online_update(learning.weights, learning.trace, step, rate, old_value)


@compilable
def candidates(
    weights: Array, options: Vector, allowed: Array, uniform: float
) -> tuple[int, int, Array, float]:
    """A greedy action, a random one, all values and the largest φ·φ. `uniform` breaks ties."""
    values, norm = np.full(len(allowed), -np.inf), 0.0
    for action in range(len(allowed)):
        if allowed[action]:
            vector = (options[0][action], options[1][action])
            values[action], norm = dot(weights, vector), max(norm, squared_norm(vector))
    return (
        _pick(values, values.max(), allowed, uniform),
        _pick(values, -np.inf, allowed, uniform),
        values,
        norm,
    )


@compilable
def _pick(values: Array, least: float, allowed: Array, uniform: float) -> int:
    """One of the allowed actions that are worth `least`.

    Values that are no longer numbers tie, so that the divergence guard reports them.
    """
    count = 0
    for action in range(len(values)):
        count += allowed[action] and not values[action] < least
    left = int(uniform * count)
    for action in range(len(values)):
        left -= allowed[action] and not values[action] < least
        if left < 0:
            break
    return action


@compilable
def choose(learning: Learning, senses: Senses, epsilon: float, uniforms: Array) -> Choice:
    """ε-greedy, or ε around a guide."""
    numbers, (positions, features) = learning.numbers, senses.options
    if len(senses.grids.columns):
        positions = cells(senses.grids, senses.row)
    else:
        positions, features = positions.copy(), features.copy()
    drawn, guided = int(numbers[DRAWN]), int(senses.news[GUIDED])
    greedy, action, values, norm = candidates(
        learning.weights, (positions, features), senses.allowed, uniforms[drawn]
    )
    numbers[NORM], numbers[DRAWN] = max(numbers[NORM], norm), drawn + 2
    if guided >= 0:
        greedy = guided
    if uniforms[drawn + 1] >= epsilon:
        action = greedy
    is_greedy = action == greedy or (guided < 0 and values[action] == values[greedy])
    taken, best = (positions[action], features[action]), (positions[greedy], features[greedy])
    return Choice(action, taken, best, is_greedy)


def loop_of(learn: Rule, choose: Callable[..., Choice] = choose) -> Callable[..., Iterator[int]]:
    """A generator of actions. Compiled, it keeps its arrays, so a step passes it no arguments."""

    def actions(
        learning: Learning, senses: Senses, epsilon: float, uniforms: Array
    ) -> Iterator[int]:
        choice, news = choose(learning, senses, epsilon, uniforms), senses.news
        while True:
            yield choice.action
            if news[OVER] > 0:
                break
            following = choose(learning, senses, epsilon, uniforms)
            if news[FOLLOWS]:
                step = Step(
                    choice.taken, following.taken, news[REWARD], news[DISCOUNT], news[DECAY], 1.0
                )
                learn(learning, step, following)
            choice = following

    # numba names its cache files so, and two processes must not write different rules to one.
    actions.__qualname__ = f"{learn.__qualname__}.actions"
    return actions
