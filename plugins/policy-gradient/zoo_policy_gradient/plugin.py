"""What zoo-policy-gradient offers to the registry."""
