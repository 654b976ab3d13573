"""Networks, action heads and compiled updates, for every family that learns with a network.

Import from the modules. None imports torch or numba until a run needs it, and a plain MLP on a CPU
that is trained through a `Loss` never imports torch.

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
