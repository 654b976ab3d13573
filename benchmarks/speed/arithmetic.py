"""The multiply-adds that a step or an update of each neural work needs, in its layers alone."""

import itertools


def layers(*widths: int) -> list[int]:
    """Of a pass through each layer of an MLP, for one row."""
    return [inputs * outputs for inputs, outputs in itertools.pairwise(widths)]


def trained(network: list[int]) -> int:
    """A pass, the gradient of every weight, and that of the inputs of all layers but the first."""
    return 3 * sum(network) - network[0]


def ppo(epochs: int, *networks: list[int]) -> int:
    """Each network sees a step once to act or to value it, and then in each epoch."""
    return sum(sum(network) + epochs * trained(network) for network in networks)


def dqn(rows: float, q: list[int]) -> float:
    """`rows` go through the target network and train Q."""
    return rows * (sum(q) + trained(q))


def sac(batch: int, actor: list[int], critic: list[int], draws: int = 0) -> int:
    """The targets, a step of both critics, also on `draws` more actions, and one of the actor."""
    critics = sum(actor) + 2 * sum(critic) + 2 * (1 + draws) * trained(critic)
    return batch * (critics + trained(actor) + 4 * sum(critic))


CARTPOLE = layers(4, 64, 64, 2), layers(4, 64, 64, 1)
NATURE = [20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, *layers(3136, 512, 7)]
MULTIPLY_ADDS = {
    "ppo-tuned": ppo(20, *CARTPOLE),
    "ppo-plain": ppo(10, *CARTPOLE),
    "ppo-light": ppo(2, layers(3, 64, 64, 1), layers(3, 64, 64, 1)),
    "ppo-batched": ppo(2, *CARTPOLE),
    "ppo-tuned-batched": ppo(20, *CARTPOLE),
    "ppo-pong": ppo(4, NATURE),
    "dqn": dqn(64 / 2, layers(4, 256, 256, 2)),
    "dqn-minatar": dqn(32, [8 * 8 * 16 * 36, *layers(1024, 128, 3)]),
    "sac": sac(256, layers(3, 256, 256, 2), layers(4, 256, 256, 1)),
    "sac-small": sac(100, layers(3, 64, 64, 2), layers(4, 64, 64, 1)),
    "cql": sac(256, layers(11, 256, 256, 6), layers(14, 256, 256, 1), draws=30),
}
