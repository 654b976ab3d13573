"""What zoo-problems offers to the registry."""
