"""MLflow mirrors each run folder, from a process of its own."""
