"""Networks, action heads and traced updates, for every family that learns with a network.

Import from the modules. An algorithm is modules and a loss, in plain torch:

    self.inputs = Inputs(spaces.observations)
    self.q = Network(settings, self.inputs, spaces.actions.n_actions, rng, source.device)
    self.target, self.adam = self.q.clone(), Adam(self.q, max_norm=10)

    @traced
    def update(self, batch, learning_rate):
        targets = batch.rewards + batch.discounts * self.target(batch.next_observations).amax(1)
        values = self.q(batch.observations).gather(1, batch.actions[:, None])[:, 0]
        self.adam.minimise((values - targets).square().mean(), learning_rate)
        self.target.track(self.q, 0.005)

    self.update(replay.sample(64, rng).encoded(self.inputs), 1e-3)   # arrays in, at compiled speed
    self.q.act(rows)                                                 # outputs for rows
    GreedyPolicy(spaces, self.q.function())                          # a frozen copy, with no torch

Name the `Inputs`, modules, optimisers, `Replay`, `RewardScale` and `Agent` in the learner's
`remembers`. Declare `devices=("cpu", "cuda")` on the `Algorithm`.
"""
