"""Learning from logs: VI-LCB, PEVI, SPIBB, CQL, IQL, TD3+BC, BC."""
