"""Runs several algorithms on equal terms, and says what the results support."""
