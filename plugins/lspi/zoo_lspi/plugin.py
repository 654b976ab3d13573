"""What zoo-lspi offers to the registry."""
