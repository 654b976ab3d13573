"""What zoo-pessimistic offers to the registry."""
