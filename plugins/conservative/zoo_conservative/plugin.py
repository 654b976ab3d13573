"""What zoo-conservative offers to the registry."""
