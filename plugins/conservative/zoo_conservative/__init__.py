"""Small steps in policy space: CPI, NPG, TRPO, PPO."""
