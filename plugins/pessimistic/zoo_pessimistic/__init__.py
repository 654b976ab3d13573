"""Learning from logs: VI-LCB, PEVI, FQI-LCB, SPIBB, CQL, IQL, TD3+BC, ReBRAC, BC."""
