"""What zoo-neural offers to the registry."""
