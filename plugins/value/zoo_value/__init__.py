"""Value-based methods: exact and fitted value iteration, TD, Q-learning, DQN."""
