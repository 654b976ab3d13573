"""What a policy from a log would change, for whom and by which rules, as plain values."""
