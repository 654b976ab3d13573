"""What zoo-approx offers to the registry."""
