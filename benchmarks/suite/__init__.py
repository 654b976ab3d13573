"""The defaults of zoo and of Stable-Baselines3, on problems from other packages."""
