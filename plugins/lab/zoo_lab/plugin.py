"""What zoo-lab offers to the registry."""
