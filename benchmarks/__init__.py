"""Long runs: the results table and the speed comparison."""
