"""Networks, action heads and compiled update loops."""
