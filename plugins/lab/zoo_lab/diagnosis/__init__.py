"""Watches any learner, through the public interfaces alone, for signs of distribution shift."""
