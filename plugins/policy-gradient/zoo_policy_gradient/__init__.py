"""Policy gradients: REINFORCE, actor-critics, black-box search, SAC."""
