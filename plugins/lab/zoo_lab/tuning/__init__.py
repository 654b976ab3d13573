"""Searches an algorithm's settings, and confirms the winner on seeds that the search never saw."""
