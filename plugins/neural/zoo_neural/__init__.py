"""Networks, action heads and compiled updates, for every family that learns with a network.

Import from the modules. None imports torch or numba until a run needs it, and a plain MLP on a CPU
that is trained through a `Loss` never imports torch.

| Module | What it holds |
|---|---|
| `settings` | `NetworkSettings` or `ReluSettings`, to inherit from: `hidden`, `network`, ... |
| `inputs` | `Inputs`: rows to normalised float32 vectors, or to features |
| `network` | `Network`: one flat buffer of weights, on either path and any device |
| `adam` | `Adam`, with clipping: `descend` a `Loss`, or `minimise` a tensor; `batches_of` |
| `losses` | `Loss`, a torch definition and its derivative; `SquaredError`, `ActionValueError` |
| `heads` | `head_for(spaces)`: masked categorical and Gaussian distributions of actions |
| `surrogate` | `Surrogate`: the loss of REINFORCE, A2C and PPO; `fisher_product` |
| `advantages` | GAE, discounted sums, and `RewardScale`: the unit and centre of values |
| `agent` | `Agent`: an actor and a state-value critic, with rollouts, diagnostics and `--init` |
| `episodes` | `EpisodeCollector`: an agent's whole episodes; `episode_returns` |
| `learner` | `AgentLearner`, whose policy, critic and `--init` are its agent's |
| `imitation` | fitting an actor to any policy |
| `replay` | `Replay`: minibatches of a ring of transitions or of a log, with n-step returns |
| `twins` | `TwinCritics`: stacked Q(s, a) for continuous actions, with their targets |
| `soft_actor` | `SoftActor`: the squashed Gaussian, with its learned entropy coefficient |
| `weights` | `Weights`: a bare vector that `Adam` can train, such as a temperature |
| `kernels` | `@kernel`, which compiles a function of your own on first use and caches it |

Q-learning, which is compiled where it can be and runs on torch elsewhere:

    inputs = Inputs(spaces.observations)
    q = Network(settings, inputs, spaces.actions.n_actions, rng, source.device)
    target, adam, loss = q.clone(), Adam(q, max_norm=10), ActionValueError()

    batch = replay.sample(64, rng).encoded(inputs)
    targets = batch.rewards + batch.discounts * target(batch.next_observations).max(axis=1)
    adam.descend(loss, batch.observations, batch.actions, targets, learning_rate=1e-3)
    target.track(q, 0.005)

    q.act(rows)                              # outputs for rows, with no torch
    GreedyPolicy(spaces, q.function())       # a frozen copy, for the policy file

A loss over several networks may be written in torch alone, with `Network.tensor` and
`Adam.minimise`; or by hand where `network.compiled`, with `forward`, `backward` and `Adam.step`.

`Inputs`, `Network`, `Weights`, `Adam`, `Replay`, `RewardScale` and `Agent` are `Stateful`: name
them in the learner's `remembers`. Declare `devices=("cpu", "cuda")` on the `Algorithm`.
"""
