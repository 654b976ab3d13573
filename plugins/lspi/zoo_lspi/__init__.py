"""Least-squares methods: LSTD and LSPI."""
