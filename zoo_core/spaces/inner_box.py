"""A Box that a log's most extreme values lie outside."""

from gymnasium.spaces import Box


class InnerBox(Box):
    """The range that enough episodes of a log reach. A few logged values lie beyond it."""
