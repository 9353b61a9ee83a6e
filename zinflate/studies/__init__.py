"""Simulation studies and power, for all three engines."""
