"""What is measured: each piece of work, and the sides that do it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Side:
    """One way to do a piece of work. `function` is `module:name` in `sides`."""

    name: str
    function: str
    environment: str | None = None
    """None is zoo's own."""
    options: Mapping[str, Any] = field(default_factory=dict)
    seeds: int | None = None
    """A number of runs that `--repeats` does not change."""
    cores: int = 1


@dataclass(frozen=True)
class Work:
    """`length` steps, updates, sweeps or solves, done by zoo and by each peer."""

    name: str
    title: str
    settings: str
    length: int
    unit: str
    ours: Side
    peers: tuple[tuple[Side, float | None], ...] = ()
    """Each with its pass mark: the least ratio of the peer's time to zoo's."""
    variants: tuple[Side, ...] = ()
    """Other ways for zoo to do it."""
    inputs: str | None = None
    """The function in `inputs` that makes its data."""
    rate: bool = True
    """Whether it is reported by the second. Otherwise it is timed whole."""
    result: str = "return"
    least_result: float | None = None
    """What both sides have to reach for the ratio to count."""

    @property
    def sides(self) -> list[Side]:
        """In the order that they take turns."""
        return [self.ours, *(peer for peer, _ in self.peers), *self.variants]


ZOO = Side("zoo", "zoo:learn")
SB3 = Side("Stable-Baselines3", "baselines:learn", "baselines", {"library": "stable_baselines3"})
SBX = Side("SBX", "baselines:learn", "baselines", {"library": "sbx"})
CONTRIB = Side("sb3-contrib", "baselines:learn", "baselines", {"library": "sb3_contrib"})
D3RLPY = Side("d3rlpy", "d3rlpy:learn", "d3rlpy")
TRACKING = Side("tracking", "overheads:tracking", seeds=1)
LONG = Side("ten times the steps", "overheads:longer", options={"track": False}, seeds=1)
COMPILED = Side("compiled returns", "zoo:learn", options={"track": False}, seeds=5)
TORCH = Side("torch returns", "zoo:learn", options={"track": False, "compiled": False}, seeds=5)
FIRST_RUN = Side("compile time", "zoo:compile_time", seeds=1)
TWO_CORES = Side("two cores", "zoo:learn", cores=2)
LIMIT = Side("arithmetic limit", "zoo:arithmetic_limit")
RLTOOLS = Side("RLtools", "rltools:learn", "rltools")
REJAX = Side("Rejax", "rejax:learn", "rejax")
BATCHED = "256 batched CartPoles, rollout 16, batch 256, 2 epochs, two 64-64 tanh networks"
HOPPER_SIZED = "11 observations, 3 actions, 256-256, batch 256, two critics"

WORKS = [
    Work(
        "ppo-tuned",
        "PPO, tuned",
        "CartPole, 8 environments, rollout 32, batch 256, 20 epochs, two 64-64 tanh networks",
        100_000,
        "steps",
        ZOO,
        ((SB3, 7), (SBX, 4)),
        (TRACKING, TWO_CORES, LIMIT),
    ),
    Work(
        "ppo-plain",
        "PPO, plain",
        "CartPole, 1 environment, rollout 2,048, batch 64, 10 epochs, the same networks",
        20_480,
        "steps",
        ZOO,
        ((SB3, 12), (SBX, 12)),
        (LONG, COMPILED, TORCH),
    ),
    Work(
        "ppo-light",
        "PPO, light",
        "Pendulum, 4 environments, rollout 1,024, batch 256, 2 epochs, two 64-64 ReLU networks",
        204_800,
        "steps",
        ZOO,
        ((RLTOOLS, 1),),
    ),
    Work("ppo-batched", "PPO, batched", BATCHED, 1_024_000, "steps", ZOO, ((REJAX, 1.2),)),
    Work(
        "ppo-tuned-batched",
        "PPO, tuned and batched",
        "As tuned, on 8 batched CartPoles, with a constant step size",
        102_400,
        "steps",
        ZOO,
        ((REJAX, 1),),
    ),
    Work(
        "ppo-pong",
        "PPO, Pong",
        "4×84×84, 8 environments, rollout 64, batch 256, 4 epochs, Nature's convolutions and 512 "
        "units, which the actor and the critic share",
        2048,
        "steps",
        ZOO,
        ((SB3, 1.2),),
        (TWO_CORES,),
    ),
    Work(
        "ppo-residual",
        "PPO, own module",
        "CartPole, the defaults, with the manual's residual module and no hidden layers",
        16_384,
        "steps",
        ZOO,
        variants=(COMPILED, TORCH),
    ),
    Work(
        "ppo-memory",
        "PPO, with memory",
        "CartPole, 32 environments, rollout and sequences of 128, batch 256, 8 epochs, one shared "
        "memory of 64 beneath heads of 64: a GRU over a further layer in zoo, an LSTM in the peer",
        40_960,
        "steps",
        ZOO,
        ((CONTRIB, 5),),
    ),
    Work(
        "dqn",
        "DQN",
        "CartPole, 256-256, batch 64, 128 updates per 256 steps after the first 1,000",
        20_000,
        "steps",
        ZOO,
        ((SB3, 3.5), (SBX, 1.5)),
    ),
    Work(
        "dqn-minatar",
        "DQN, MinAtar",
        "Breakout, 16 filters and 128 units, batch 32, 64 updates per 64 steps after the first 256",
        2560,
        "steps",
        ZOO,
        ((SB3, 2),),
    ),
    Work(
        "dqn-small",
        "DQN, small",
        "CartPole, the defaults except for 64-64 and a buffer of 5,000",
        10_000,
        "steps",
        ZOO,
        variants=(LONG, COMPILED, TORCH),
    ),
    Work(
        "trpo",
        "TRPO",
        "CartPole, 2 environments, rollout 512, 20 critic epochs in batches of 512, 64-64",
        50_000,
        "steps",
        ZOO,
        ((CONTRIB, 4),),
    ),
    Work(
        "sac",
        "SAC",
        "Pendulum, 256-256, batch 256, one update per step after the first 100",
        600,
        "steps",
        ZOO,
        ((SB3, 1.4), (SBX, None)),
        (TWO_CORES,),
    ),
    Work(
        "sac-small",
        "SAC, small",
        "Pendulum, 64-64, batch 100, one update per step after the first 100, which zoo takes "
        "20 at a time, as by default",
        10_000,
        "steps",
        ZOO,
        ((RLTOOLS, 1),),
    ),
    Work(
        "cql-discrete",
        "CQL, discrete",
        "A log of 20,000 CartPole steps, 256-256, batch 32",
        1500,
        "updates",
        ZOO,
        ((D3RLPY, 3),),
        inputs="cartpole",
    ),
    Work("iql", "IQL", HOPPER_SIZED, 300, "updates", ZOO, ((D3RLPY, 1.6),), inputs="noise"),
    Work(
        "td3-bc",
        "TD3+BC",
        f"{HOPPER_SIZED}, one actor update per two critic updates",
        400,
        "updates",
        ZOO,
        ((D3RLPY, 1.6),),
        inputs="noise",
    ),
    Work(
        "cql",
        "CQL, continuous",
        f"{HOPPER_SIZED}, 10 actions from each proposal, a fixed penalty",
        50,
        "updates",
        ZOO,
        ((D3RLPY, 1.5),),
        inputs="noise",
    ),
    Work(
        "lspi",
        "LSPI fit",
        "20,000 random steps of `pendulum-balance`, 30 features",
        5,
        "solves",
        Side("zoo", "zoo:lspi"),
        ((Side("MushroomRL", "mushroom:lspi", "mushroom"), 50),),
        inputs="pendulum",
        rate=False,
        result="mean value",
    ),
    Work(
        "value-iteration",
        "Value iteration",
        "A `garnet` of 100,000 states, 4 actions and 2 successors, γ = 0.99",
        100,
        "sweeps",
        Side("zoo", "zoo:value_iteration"),
        ((Side("QuantEcon", "quantecon:value_iteration", "baselines"), 1),),
        inputs="garnet",
        result="mean value",
    ),
    Work(
        "command",
        "PPO, the whole command",
        "CartPole, from start to exit, with each side's defaults",
        100_000,
        "steps",
        Side("zoo", "zoo:command"),
        ((Side("RL Baselines3 Zoo", "baselines:command", "baselines"), 5),),
        (FIRST_RUN,),
        rate=False,
        least_result=475,
    ),
    Work(
        "ppo-batched-command",
        "PPO, batched, the whole command",
        "As batched, from start to exit",
        2_048_000,
        "steps",
        Side("zoo", "zoo:command", options={"settings": True}),
        ((Side("Rejax", "rejax:command", "rejax"), 1.5),),
        rate=False,
    ),
]
