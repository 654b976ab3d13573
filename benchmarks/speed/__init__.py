"""zoo against its peers, at equal settings on one core. Run `python -m benchmarks.speed`."""
