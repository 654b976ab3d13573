"""From a log to a decision: tries what fits, chooses by cross-fitting, and fits the winner."""
