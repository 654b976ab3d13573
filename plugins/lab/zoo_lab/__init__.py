"""Comparison, tuning, off-policy evaluation, diagnosis and reports."""
