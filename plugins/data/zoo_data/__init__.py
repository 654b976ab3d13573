"""Reading and writing logs of decisions."""
