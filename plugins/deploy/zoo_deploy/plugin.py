"""What zoo-deploy offers to the registry."""
