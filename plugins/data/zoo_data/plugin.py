"""What zoo-data offers to the registry."""
