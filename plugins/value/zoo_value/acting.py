"""The compiled loop of q-learning, sarsa and gq: choose ε-greedily, and update after every step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from zoo_approx import compilable
from zoo_core.arrays import Array
from zoo_value.grids import Grids, cells
from zoo_value.traces import Step, Trace, Vector, dot, squared_norm, true_online_update

REWARD, DISCOUNT, DECAY, FOLLOWS, GUIDED = range(5)
"""In `Senses.news`: the step that led here, whether there was one, and a guide's action or -1."""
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
    recent: Vector
    """Room for those of two states, since the loop may allocate nothing."""
    values: Array
    """Room for Q of each action."""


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
    weights: Array, options: Vector, allowed: Array, uniform: float, values: Array
) -> tuple[int, int, float]:
    """A greedy action, a random one and the largest φ·φ. `uniform` breaks ties."""
    norm, best = 0.0, -np.inf
    for action in range(len(allowed)):
        values[action] = -np.inf
        if allowed[action]:
            vector = (options[0][action], options[1][action])
            values[action], norm = dot(weights, vector), max(norm, squared_norm(vector))
            best = max(best, values[action])
    return (
        _pick(values, best, allowed, uniform),
        _pick(values, -np.inf, allowed, uniform),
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
    numbers, values = learning.numbers, senses.values
    drawn, guided = int(numbers[DRAWN]), int(senses.news[GUIDED])
    positions, features = senses.recent[0][drawn // 2 % 2], senses.recent[1][drawn // 2 % 2]
    if len(senses.grids.columns):
        cells(senses.grids, senses.row, positions)
    else:
        for at in np.ndindex(positions.shape):
            positions[at], features[at] = senses.options[0][at], senses.options[1][at]
    greedy, action, norm = candidates(
        learning.weights, (positions, features), senses.allowed, uniforms[drawn], values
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
