"""Reference MDPs."""
